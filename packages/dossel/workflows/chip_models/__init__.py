"""Training and applying the models that classify or tag chips."""
