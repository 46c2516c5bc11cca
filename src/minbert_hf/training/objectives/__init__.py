"""The losses, one in each file. `base.py` says what they have in common."""
