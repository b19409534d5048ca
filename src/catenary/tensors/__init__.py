"""Sizes, indices, isomorphisms, tensors and dual numbers."""
