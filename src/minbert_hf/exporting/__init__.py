"""A model in the forms that other tools load: stock repos and ONNX graphs."""
