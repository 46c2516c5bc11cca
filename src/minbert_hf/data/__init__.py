"""From files and Hub datasets to checked rows, and from those to the batches of each step."""
