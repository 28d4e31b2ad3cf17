"""The one way to act: in training, in evaluation, for users, in exports and in workers."""
