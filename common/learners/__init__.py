"""A memory, functions that prepare a batch, and a plan of what to do with it."""
