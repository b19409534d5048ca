"""Finds the coordinates in which the data's units do not matter."""
