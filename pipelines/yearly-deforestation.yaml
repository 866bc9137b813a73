# The settings of "Change Detection of Deforestation in the Brazilian Amazon Using Landsat Data and
# Convolutional Neural Networks". docs/studies.md lists what the study leaves open.
#
# Data for a full-size run, all public:
#   imagery  Landsat 8 Collection 2 Level-2, from the USGS, through Planetary Computer
#   labels   INPE's yearly PRODES raster and its .qml legend, from TerraBrasilis, saved as
#            data/prodes.tif and data/prodes.qml beside this file
# The three areas are ours, each about a Landsat scene. For the study's other models, add
# --set model.name=unet, and likewise sharpmask, mlp and forest.
name: yearly-deforestation
task: segmentation
data:
  sensor: landsat-c2-l2
  bands: [coastal, blue, green, red, nir, swir1, swir2]
  catalogue: planetary-computer
  # The clearest scene of each dry season.
  composite: {every: year, period: 2017/2019, months: [6, 7, 8, 9], clearest: 1, platforms: landsat-8}
  pairs: consecutive
  classes: [unchanged, cleared]
  sites:
    - {name: novo-progresso, split: train, area: [-56.2, -8.0, -54.6, -6.5], labels: {prodes: data/prodes.tif}}
    - {name: apui, split: train, area: [-60.8, -8.0, -59.2, -6.5], labels: {prodes: data/prodes.tif}}
    - {name: porto-velho, split: test, area: [-65.4, -9.5, -63.8, -8.0], labels: {prodes: data/prodes.tif}}
model:
  name: resunet
  differences: false
train:
  window: 200
  overlap: 10
  batch: 16
  epochs: 250
  loss: focal
  optimiser: nadam
  lr: 0.002
  schedule: constant
  weight_decay: 0
  tolerance: 0
  augment: false
  normalise: global
