"""Models by name, and the folder that a trained one is saved in."""

from dossel.models import segmentation as segmentation  # fills the registry
