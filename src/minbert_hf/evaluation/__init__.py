"""Scores, the record of a run, reports and plots."""
