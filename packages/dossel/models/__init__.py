"""Networks by name, and the folder that a trained one is saved in."""

from dossel.models import unet as unet  # importing a family registers its members
