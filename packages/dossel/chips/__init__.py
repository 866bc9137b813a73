"""Tables of chips, their images, and the Zarr store that they are decoded into."""
