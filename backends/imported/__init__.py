"""A user's torch module as plain data, which either backend can run."""
