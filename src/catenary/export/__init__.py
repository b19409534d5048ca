"""Graphs as files: the saved-model container, C and ONNX."""
