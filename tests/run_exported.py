"""Runs exported policies as their users would, in a process that cannot import twinrl.

Each line of input is a JSON list of paths: the observations' file, and then the policies. That file
is a .npy of the input "obs", or an .npz of named inputs in the policies' order. The answer has, for
each policy, its output for the whole batch and for the first observation alone.
"""

import json
import sys

import numpy as np


def run_onnx(path, inputs):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def run_torch(path, inputs):
    import torch

    with open(path, "rb") as file:
        policy = torch.export.load(file).module()
    outputs = policy(*map(torch.from_numpy, inputs.values()))
    return (outputs if torch.is_tensor(outputs) else outputs[0]).detach().numpy()


def run_nnp(path, inputs):
    from nnabla.utils.nnp_graph import NnpLoader

    (batch_size,) = {len(array) for array in inputs.values()}
    network = NnpLoader(path).get_network("policy", batch_size=batch_size)
    escaped = {name.encode("ascii", "backslashreplace").decode(): x for name, x in inputs.items()}
    for name, variable in network.inputs.items():
        variable.d = escaped[name]
    (output,) = (x for name, x in network.outputs.items() if name != "next_state")
    output.forward()
    return output.d


def run(policy, inputs):
    runners = {"onnx": run_onnx, "torch": run_torch, "nnp": run_nnp}
    return runners[policy.rpartition(".")[2]](policy, inputs).tolist()


if __name__ == "__main__":
    sys.modules["twinrl"] = None  # makes importing it an error
    for line in sys.stdin:
        obs_file, *policies = json.loads(line)
        stored = np.load(obs_file)
        batch = {"obs": stored} if isinstance(stored, np.ndarray) else dict(stored)
        first = {name: array[:1] for name, array in batch.items()}
        print(json.dumps([[run(path, batch), run(path, first)] for path in policies]), flush=True)
