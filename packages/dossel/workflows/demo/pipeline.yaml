# Copy this file and point it at your own GeoTIFFs. Paths are relative to this file.
name: demo
task: segmentation
description: Simulated imagery and labels. The scores say nothing about real forests.

data:
  # The order within a file, or of a glob's sorted matches.
  bands: [blue, green, red, nir, swir1, swir2]
  # Each class's label values. The first class is the background. Values that are not
  # listed, such as 9 for cloud here, count in neither training nor scores.
  classes: {unchanged: [1, 2], cleared: 3}
  # Optional: scores for each polygon.
  regions: {file: simulated/districts.gpkg, attribute: name}
  sites:
    - name: north
      split: train  # train, val or test; leave it out to deal the site's ground to all three
      images:       # a file or glob for each date
        2023-07-20: simulated/north/2023_B*.tif
        2024-07-22: simulated/north/2024_B*.tif
      labels: simulated/north/labels.tif
    - name: centre
      split: train  # no site is val, so some training ground is set aside to validate
      images:
        2023-07-20: simulated/centre/2023_B*.tif
        2024-07-22: simulated/centre/2024_B*.tif
      labels: simulated/centre/labels.tif
    - name: south
      split: test
      images:
        2023-07-20: simulated/south/2023_B*.tif
        2024-07-22: simulated/south/2024_B*.tif
      labels: simulated/south/labels.tif

# All of the rest is optional.
model: {name: slimunet, members: 1}
train: {epochs: 6}
