"""Models by name, and the folder that a trained one is saved in."""

# Importing a family registers its members.
from dossel.models import encoders as encoders
from dossel.models import pixelwise as pixelwise
from dossel.models import sharpmask as sharpmask
from dossel.models import slim as slim
from dossel.models import temporal as temporal
from dossel.models import unet as unet
