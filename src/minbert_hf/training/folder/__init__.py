"""The run's folder: its checkpoints, and how a run is continued or replaced."""
