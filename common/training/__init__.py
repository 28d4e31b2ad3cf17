"""What happens when: the trainer, its sources of steps, and what it calls."""
