"""Differential equations: the model, and its solver as traced code."""
