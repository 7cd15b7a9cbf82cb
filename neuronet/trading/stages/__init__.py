"""The stages of a run, from their arguments to a filled folder: alone, in a row, and over many folds."""
