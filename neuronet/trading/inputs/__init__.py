"""What the nets of a run are given, and the units in which they answer."""
