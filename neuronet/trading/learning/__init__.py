"""How the nets of a run learn, offline and in the tester."""
