"""Files that appear whole, and the files of a saved model."""
