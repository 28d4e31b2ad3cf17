"""Many runs from one file: the plan or the search, the Ray that runs it, and its display."""
