"""Ways to use a trained model: files, the pipeline and the demo page."""
