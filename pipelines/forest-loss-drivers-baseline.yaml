# The random forest of "Global Deforestation: Classifying Forest Loss Drivers from Satellite
# Imagery". For its logistic regression, add --set model.name=logistic.
# The data is as for forest-loss-drivers.yaml.
name: forest-loss-drivers-baseline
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
model:
  name: forest
  grid: study
