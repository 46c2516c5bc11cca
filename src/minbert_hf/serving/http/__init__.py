"""`minbert serve`. This needs the `serve` extra."""
