"""A portable graph as a `torch.export` program."""

from collections.abc import Mapping
from pathlib import Path

import torch

from twinrl.backends.graph import Graph
from twinrl.backends.torch.lowering import to_module


class _FirstOutput(torch.nn.Module):
    def __init__(self, policy: torch.nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        outputs: tuple[torch.Tensor, ...] = self.policy(obs)
        return outputs[0]


class _FirstOutputOfSeveralInputs(torch.nn.Module):
    def __init__(self, policy: torch.nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *obs: torch.Tensor) -> torch.Tensor:
        outputs: tuple[torch.Tensor, ...] = self.policy(*obs)
        return outputs[0]


class _AllOutputs(torch.nn.Module):
    def __init__(self, policy: torch.nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, *obs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.policy(*obs))


def write(graph: Graph, path: Path, notes: Mapping[str, str] | None = None) -> None:
    # With a batch of one, torch.export would take that size to be fixed.
    examples = tuple(
        torch.zeros((2, *feed.shape[1:]), dtype=getattr(torch, feed.dtype)) for feed in graph.feeds
    )
    free = ({0: torch.export.Dim("batch")},) * len(examples)
    policy = to_module(graph, {}, torch.device("cpu"))
    if len(examples) == len(graph.outputs) == 1:
        program = torch.export.export(_FirstOutput(policy), examples, dynamic_shapes=free)
    else:
        module = (_AllOutputs if len(graph.outputs) > 1 else _FirstOutputOfSeveralInputs)(policy)
        program = torch.export.export(module, examples, dynamic_shapes={"obs": free})
    # The example would be saved too, as a pickle.
    program.example_inputs = None
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files=dict(notes or {}))
