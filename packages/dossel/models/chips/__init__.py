"""Models that give a whole chip a class or tags."""
