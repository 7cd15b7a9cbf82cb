"""A run's folder: its bars, record, checkpoint and saved nets, and the policy that is loaded from it."""
