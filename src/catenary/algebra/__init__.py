"""Models, the ways to combine them, costs and gradient checks."""
