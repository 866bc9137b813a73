"""Cubes as stored in Zarr, on disk or on S3. docs/formats.md describes the format."""
