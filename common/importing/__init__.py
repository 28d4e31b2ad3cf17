"""Turns the files of Stable-Baselines3 into settings and weights. Nothing in them is run."""
