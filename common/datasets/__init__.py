"""Recorded play: reading it as steps, checking it, and writing it."""
