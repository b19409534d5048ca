"""Compiles, caches, loads and runs that code on threads."""
