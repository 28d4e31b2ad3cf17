"""Builds a checkout of nnabla's C runtime with run_nnb.c, and runs .nnb files on it."""

import subprocess
from pathlib import Path

import numpy as np


def build(checkout, folder):
    """Return the program. Nothing is written to the checkout."""
    # CMake 4 would refuse the project for the age of the version that it asks for.
    policy = "-DCMAKE_POLICY_VERSION_MINIMUM=3.5"
    subprocess.run(["cmake", "-S", checkout, "-B", folder, policy], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    # The runtime's library comes first, since it calls that of the functions.
    libraries = sorted(folder.rglob("libnnablart_*.a"), key=lambda x: "functions" in x.name)
    program, source = folder / "run_nnb", Path(__file__).with_name("run_nnb.c")
    subprocess.run(
        ["cc", f"-I{checkout}/include", source, *libraries, "-lm", "-o", program], check=True
    )
    return program


def run(program, policy, arrays):
    """The flat output for each row of `arrays`."""
    rows = np.concatenate([np.reshape(x, (len(x), -1)) for x in arrays], axis=1)
    rows.astype(np.float32).tofile("inputs.bin")
    subprocess.run([program, policy, "inputs.bin", "outputs.bin"], check=True)
    return np.fromfile("outputs.bin", np.float32).reshape(len(rows), -1)
