"""Deep reinforcement learning, written once and compiled for nnabla or PyTorch."""

__version__ = "0.1.0"
