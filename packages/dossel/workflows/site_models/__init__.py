"""The stages of the models that learn from sites: segmentation, and pretraining."""
