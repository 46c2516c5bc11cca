"""From the rows of tables to checked examples: labels, splits, the leak guard and the cache."""
