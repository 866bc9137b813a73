"""Whole jobs: what both the command and the Python API call."""
