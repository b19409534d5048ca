"""Checks of derivatives against dual numbers and finite differences."""
