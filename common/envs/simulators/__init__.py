"""Environments one by one, in this process or in workers."""
