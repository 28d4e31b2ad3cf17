"""A Ray cluster whose nodes each have a network namespace, with no way out of them."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from twinrl.common.distributed.cluster import loopback_only

HEAD = 1
ADDRESS = f"10.77.0.{HEAD}:6379"


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


class Nodes:
    """The head offers no cores. Commands run there, and only it sees the `private` folder."""

    def __init__(self, stack, private):
        self._stack, self._private = stack, private
        # Short, since it holds sockets.
        self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
        # For its token and its silence. Nodes must listen beyond loopback.
        stack.enter_context(loopback_only())
        self._variables = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}

    def _name(self, number):
        return f"twinrl-{os.getpid()}-{number}"

    def _ip(self, number, line):
        ip("-n", self._name(number), *line.split())

    def _make(self, number):
        ip("netns", "add", self._name(number))
        self._stack.callback(ip, "netns", "delete", self._name(number))
        self._stack.callback(self._kill, number)
        self._ip(number, "link set lo up")
        if number == HEAD:
            self._ip(HEAD, "link add wire type bridge")
        else:
            self._ip(HEAD, f"link add to{number} type veth peer wire netns {self._name(number)}")
            self._ip(HEAD, f"link set to{number} master wire up")
        self._ip(number, f"address add 10.77.0.{number}/24 dev wire")
        self._ip(number, "link set wire up")

    def add(self, number):
        try:
            self._make(number)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made here: {error.stderr.strip()}")
        start = [str(Path(sys.executable).with_name("ray")), "start", "--disable-usage-stats"]
        start += [f"--node-ip-address=10.77.0.{number}", f"--object-store-memory={80 * 2**20}"]
        if number == HEAD:
            start += ["--head", "--num-cpus=0", "--include-dashboard=false"]
            line = shlex.join([*start, f"--temp-dir={self._folder}"])
        else:
            # `ip netns exec` gives it mounts of its own.
            hide = shlex.join(["mount", "-t", "tmpfs", "tmpfs", str(self._private)])
            line = f"{hide} && {shlex.join([*start, '--num-cpus=1', f'--address={ADDRESS}'])}"
        log = Path(self._folder, f"start-{number}.log")
        assert self.run(["sh", "-c", line], log, "/", number).wait(240) == 0, log.read_text()

    def run(self, command, log, folder, number=HEAD):
        with open(log, "a") as output:
            return subprocess.Popen(
                ["ip", "netns", "exec", self._name(number), *command],
                cwd=folder,
                env=self._variables,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    def processes(self, number):
        return [int(pid) for pid in ip("netns", "pids", self._name(number)).split()]

    def pull_the_plug(self, number):
        """The wire goes first, so that the others hear nothing of it."""
        self._ip(HEAD, f"link set to{number} down")
        self._kill(number)

    def _kill(self, number):
        while pids := self.processes(number):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.1)


@contextmanager
def cluster(private):
    """A head, and the nodes 2 and 3 with a core each."""
    if not shutil.which("ip"):
        pytest.skip("network namespaces need Linux and its ip command")
    with ExitStack() as stack:
        nodes = Nodes(stack, private)
        for number in (HEAD, 2, 3):
            nodes.add(number)
        yield nodes
