"""PettingZoo's games, for several players. Nothing here imports PettingZoo."""
