"""The search for starting values, which tries its candidates side by side in lanes."""
