"""What training leaves on disk."""
