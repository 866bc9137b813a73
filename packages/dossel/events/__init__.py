"""Examples for chip models: loss events with their features, and chips cut from cubes."""
