"""Writes a function of batched inputs as a file that runs without twinrl."""
