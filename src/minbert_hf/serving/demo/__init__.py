"""`minbert demo`. This needs the `demo` extra."""
