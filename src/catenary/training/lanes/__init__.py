"""Many small fits at once, with one series in each lane of a vector."""
