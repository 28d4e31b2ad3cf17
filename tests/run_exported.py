"""Runs exported policies as their users would: `run_exported.py OBS.npy POLICY.FORMAT ...`.

Prints, for each policy, its output for the whole batch and for the first observation alone.
"""

import json
import sys

import numpy as np


def run_onnx(path, obs):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, {"obs": obs})[0]


def run_torch(path, obs):
    import torch

    with open(path, "rb") as file:
        return torch.export.load(file).module()(torch.from_numpy(obs)).detach().numpy()


def run_nnp(path, obs):
    from nnabla.utils.nnp_graph import NnpLoader

    network = NnpLoader(path).get_network("policy", batch_size=len(obs))
    (given,), (output,) = network.inputs.values(), network.outputs.values()
    given.d = obs
    output.forward()
    return output.d


if __name__ == "__main__":
    sys.modules["twinrl"] = None  # makes importing it an error
    observations, results = np.load(sys.argv[1]), []
    for policy in sys.argv[2:]:
        run = {"onnx": run_onnx, "torch": run_torch, "nnp": run_nnp}[policy.rpartition(".")[2]]
        results.append([run(policy, x).tolist() for x in (observations, observations[:1])])
    print(json.dumps(results))
