"""Environments, as agents see them."""
