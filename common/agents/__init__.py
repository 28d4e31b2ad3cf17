"""The agent that users know, and the recipes that algorithms extend."""
