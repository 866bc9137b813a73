# The settings of "Identifying Land Patterns from Satellite Imagery in Amazon Rainforest using Deep
# Learning". docs/studies.md lists what the study leaves open.
#
# Data for a full-size run: the Kaggle contest "Planet: Understanding the Amazon from Space".
# Unpack train_v2.csv and train-jpg into data/planet beside this file.
name: land-pattern-tags
task: tagging
data:
  table: data/planet/train_v2.csv
  image: data/planet/train-jpg/{image_name}.jpg
  label: tags
  # The study scores on its 20% of validation chips. Some are kept for a test here too.
  holdout: {val: 0.2, test: 0.05}
model:
  name: tagger
train:
  window: 128
  normalise: unit
  augment: none
  optimiser: adam
  lr: 0.0001
  schedule: constant
  weight_decay: 0
  batch: 128
  epochs: 15
  tolerance: 0
