"""Policies at play in games: for training, and against each other."""
