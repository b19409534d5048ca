"""`fit_each` and `Fits`."""
