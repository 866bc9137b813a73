"""Values that stand in a layer of classes where there is no class."""

UNLABELLED = 255
"""In labels: ignored by the loss and the scores. In maps: nodata."""
NO_IMAGE = 254
"""In training targets: unlabelled, and the imagery is not shown to the network either."""
