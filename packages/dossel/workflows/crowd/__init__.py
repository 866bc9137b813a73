"""Crowd labelling: what takes imagery, models or other commands' results. The site does not."""
