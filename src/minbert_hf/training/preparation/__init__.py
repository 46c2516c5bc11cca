"""All that happens before the first step. `prepare.py` is the entry."""
