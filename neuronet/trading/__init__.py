"""The stages of a run, from bars to scores."""
