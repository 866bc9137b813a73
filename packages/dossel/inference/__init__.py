"""From a model and a cube to a seamless map, a block at a time."""
