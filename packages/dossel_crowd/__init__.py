"""Dossel's labelling site, its vote database, and the rules that turn votes into labels."""
