"""The web site: pages for volunteers, and for experts behind a token."""
