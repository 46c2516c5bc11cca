"""Files to rows, and rows to files. Nothing here knows of tasks or models."""
