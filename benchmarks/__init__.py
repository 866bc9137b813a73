"""Dossel beside its peers. docs/speed.md has the method and the current figures."""
