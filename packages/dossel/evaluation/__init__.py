"""Counts that can be added up, and the scores and areas that follow from them."""
