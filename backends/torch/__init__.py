"""The PyTorch backend: graphs become `torch.fx.GraphModule`s."""
