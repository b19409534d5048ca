"""Models as C source and ONNX files."""
