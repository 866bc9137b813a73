"""What training sees: splits of the ground, scaling statistics, blocks and windows."""
