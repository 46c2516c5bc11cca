"""Ways to use a trained model: files, the pipeline, the ONNX backend and the demo page."""
