"""The training loop and its parts. This layer imports with torch and numpy alone."""
