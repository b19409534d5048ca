"""`fit` and `Fit`: thin, and above all that they offer."""
