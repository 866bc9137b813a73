"""Alerts of new clearings: how a new date is looked at, and how alerts are kept and settled."""
