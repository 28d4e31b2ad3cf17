"""Reads a user's torch module into plain data."""
