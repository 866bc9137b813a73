# The settings of "Crowd-Driven Deep Learning Tracks Amazon Deforestation", for its best model. For
# the others, add --set model.name=vgg16, and likewise resnet34 and mobilenetv2.
# docs/studies.md lists what the study leaves open.
#
# Data for a full-size run: 3 km chips of Copernicus Sentinel-2 in red, green and blue, as
# `dossel chips --out data/crowd` cuts them, with a column `label` of 0 or 1 added to chips.csv.
name: crowd-deforestation
task: classification
data:
  table: data/crowd/chips.csv
  image: data/crowd/{image}
  bands: [red, green, blue]
  label: label
  classes: {intact: 0, deforested: 1}
  latitude: latitude
  longitude: longitude
  holdout: {val: 0.2, test: 0.2}
model:
  name: resnet18
train:
  window: 224
  normalise: imagenet
  augment: flip
  balance: oversample
  optimiser: sgd
  lr: 0.001
  schedule: constant
  weight_decay: 0.0005
  batch: 32
  epochs: 50
  score: accuracy
  tolerance: 0
