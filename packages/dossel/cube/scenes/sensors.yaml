# bands: what a band's file name ends in, or its STAC asset is called. The first that exists is read.
# platforms: how a product's name starts, and the bands that differ from the sensor's.
# products: how `dossel init` knows a product's name, with its tile.
# qa: rules as in a pipeline's data.sensor.qa.

landsat-c2-l2:
  products: 'L[COTE]0\d_L2S[PR]_(?P<tile>\d{6})_\d{8}'
  scale: 0.0000275
  offset: -0.2
  bands:
    coastal: [SR_B1, coastal]
    blue: [SR_B2, blue]
    green: [SR_B3, green]
    red: [SR_B4, red]
    nir: [SR_B5, nir08]
    swir1: [SR_B6, swir16]
    swir2: [SR_B7, swir22]
  platforms:
    landsat-9: {prefix: [LC09, LO09]}
    landsat-8: {prefix: [LC08, LO08]}
    landsat-7:
      prefix: [LE07]
      bands: &before_landsat_8
        coastal: []
        blue: [SR_B1, blue]
        green: [SR_B2, green]
        red: [SR_B3, red]
        nir: [SR_B4, nir08]
        swir1: [SR_B5, swir16]
    landsat-5: {prefix: [LT05], bands: *before_landsat_8}
    landsat-4: {prefix: [LT04], bands: *before_landsat_8}
  fallback: [[landsat-9, landsat-8], [landsat-7], [landsat-5], [landsat-4]]
  qa:
    band: [QA_PIXEL]
    fill: {bits: 0}
    mask: {bits: [1, 2, 3, 4]} # dilated cloud, cirrus, cloud, shadow
  collections: {earth-search: landsat-c2-l2, planetary-computer: landsat-c2-l2}

sentinel-2-l2a:
  products: 'S2[A-D]_(?:MSIL2A_\w+?_T|(?=\w+_L2A)T?)(?P<tile>\d\d?[A-Z]{3})_\d{8}'
  # Stored as from baseline 04.00. Scenes without that offset are shifted to match.
  scale: 0.0001
  offset: -0.1
  offset_probe: red
  bands:
    coastal: [B01, coastal]
    blue: [B02, blue]
    green: [B03, green]
    red: [B04, red]
    rededge1: [B05, rededge1]
    rededge2: [B06, rededge2]
    rededge3: [B07, rededge3]
    nir: [B08, nir]
    nir08: [B8A, nir08]
    nir09: [B09, nir09]
    swir1: [B11, swir16]
    swir2: [B12, swir22]
  platforms:
    sentinel-2a: {prefix: [S2A]}
    sentinel-2b: {prefix: [S2B]}
    sentinel-2c: {prefix: [S2C]}
    sentinel-2d: {prefix: [S2D]}
  qa:
    band: [SCL]
    fill: {values: 0}
    # Defective, shadow, cloud of medium and of high probability, cirrus.
    # Class 2 stays. Before baseline 04.00 it is any dark ground, with many burn scars, and from
    # then on the shadow of terrain.
    mask: {values: [1, 3, 8, 9, 10]}
  # Earth Search's older collection often misstates its offsets.
  collections: {earth-search: sentinel-2-c1-l2a, planetary-computer: sentinel-2-l2a}
