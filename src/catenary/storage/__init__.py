"""Saved models: stored names, the codec, the file, its validation and migrations."""
