"""Tables, intervals and curves for a folder of runs."""
