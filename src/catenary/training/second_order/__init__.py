"""Levenberg-Marquardt and L-BFGS, and the curvature that error bars also rest on."""
