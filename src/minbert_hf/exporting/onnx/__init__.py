"""Export to ONNX. This needs the `onnx` extra."""
