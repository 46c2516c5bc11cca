"""Recipes: what to train, on which data, and how."""
