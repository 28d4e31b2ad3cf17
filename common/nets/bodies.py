"""Finds the network that the `network` setting names."""

from typing import Any

from twinrl.backends.traced import TracedNetwork
from twinrl.common.core import naming
from twinrl.common.nets.board_lines import board_lines
from twinrl.common.nets.impala import impala
from twinrl.common.nets.torsos import Body
from twinrl.errors import UsageError

#: What --network takes besides module:function.
NAMED: dict[str, Body] = {
    "impala": impala,
    "board-lines": board_lines,
    # As a run recorded it if it was given the function itself.
    "twinrl.common.networks:board_lines": board_lines,
}


def find_body(given: Any) -> Body:
    """`given` is a name, or the network itself."""
    body = given
    if isinstance(given, str):
        body = NAMED.get(given) or naming.find(given, "network")
    if hasattr(body, "forward") and hasattr(body, "state_dict"):
        raise UsageError(f"the network {name_of(given)} is a torch module; use twinrl.from_torch")
    if not callable(body):
        raise UsageError(f"the network {given} is not a function; name it as module:function")
    found: Body = body
    return found


def name_of(body: Any) -> str:
    if isinstance(body, str):
        return body
    return f"<{body.name}>" if isinstance(body, TracedNetwork) else naming.name_of(body)
