"""Labels from rasters, polygons, maps of loss years and dNBR."""
