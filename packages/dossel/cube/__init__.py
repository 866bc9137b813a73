"""From files to Zarr cubes: one grid for each site, with validity and labels."""
