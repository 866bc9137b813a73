# The settings of "Global Deforestation: Classifying Forest Loss Drivers from Satellite Imagery", for
# its FusionNet. docs/studies.md gives its other models, and what it leaves open.
#
# Data for a full-size run: the study's own folder, as data/curtis_v5 beside this file. It is not
# published. docs/events.md builds such events from Global Forest Change and Landsat.
name: forest-loss-drivers
task: classification
data:
  table:
    train: data/curtis_v5/train_v5.csv
    val: data/curtis_v5/val_v5.csv
    test: data/curtis_v5/test_v5.csv
  label: label
  # The final tables count labels from 0. The raw ones count from 1: add one to all of these.
  classes: {commodity: 0, shifting agriculture: 1, forestry: 2, wildfire: 3, urbanisation: 4}
  ignore: [5, 6]
  latitude: latitude
  longitude: longitude
  region: region
  region_names: {NA: [0, na], LA: [1, la], EU: [2, eu], AF: [3, af], AS: [4, as], SEA: [5, sea], OC: [6, oc]}
  area: loss_area
  area_unit_ha: 0.0225  # a pixel of 15 m
  features: [Fire_*, Goode_*, Tree_cover2000_*]  # raw or already z-scored
  image: data/curtis_v5/{split}/{image_paths|name}/rgb/composite.png
  missing: skip
model:
  name: fusionnet
  encoder: densenet121
train:
  brightness: 1.5
  normalise: unit
  resize: 300
  window: 224
  augment: aggressive
  optimiser: adam
  lr: 3e-5
  weight_decay: 0.001
  clip: 0.5
  batch: 10
  epochs: 100
  score: accuracy
  schedule: score_plateau
  plateau: 5  # PyTorch's patience of 4
  stop_after: 25
  tolerance: 0
