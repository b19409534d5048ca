"""Graphs of primitives for one example: tracing, derivatives and rewrites."""
