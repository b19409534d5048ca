"""Fits that become ordinary ones once they are restated, with another model or other rows."""
