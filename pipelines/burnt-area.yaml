# The settings of "Performance Analysis of Deep Convolutional Autoencoders with Different Patch Sizes
# for Change Detection from Burnt Areas", for its best run. burnt-area-grid.sh runs all twelve.
# docs/studies.md lists what the study leaves open.
#
# Data for a full-size run, all public: Landsat 8 Collection 2 Level-2, from the USGS, through
# Planetary Computer. The labels come from the imagery. The areas and dates are ours, in the Cerrado.
name: burnt-area
task: segmentation
data:
  sensor: landsat-c2-l2
  bands: [blue, green, red, nir, swir1, swir2]
  catalogue: planetary-computer
  # The clearest scene of each of four months gives three pairs.
  composite: {every: month, period: 2017-07/2017-10, clearest: 1, platforms: landsat-8}
  pairs: consecutive
  classes: [unburnt, burnt]
  shared_ground: cut
  sites:
    - {name: jalapao, split: train, area: [-47.4, -11.3, -45.9, -9.8], labels: &plain {dnbr: 0.1, background: 0}}
    - {name: brasilia, split: train, area: [-48.4, -16.2, -46.9, -14.7], labels: *plain}
    - {name: veadeiros, split: test, area: [-48.2, -14.9, -46.7, -13.4], labels: *plain}
model:
  name: unet
  differences: false
train:
  window: 256
  overlap: 32
  batch: 8
  epochs: 200
  loss: bce_dice
  optimiser: rmsprop
  lr: 0.0001
  schedule: plateau
  weight_decay: 0
  tolerance: 0
  augment: false
  normalise: global
