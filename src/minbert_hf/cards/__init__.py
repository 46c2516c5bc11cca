"""Model cards, written from a run's own record."""
