"""Writes a function of one batched input as a file that runs without twinrl."""
