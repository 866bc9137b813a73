"""The pipeline file: its schema, and how it is read."""
