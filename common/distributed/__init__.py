"""Workers that play for --collectors, and the Ray cluster that they and sweeps run on."""
