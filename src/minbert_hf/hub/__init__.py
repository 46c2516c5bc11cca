"""Model folders, cards, exports and uploads."""
