"""Many runs from one file: the plan, the Ray that runs it, and its display."""
