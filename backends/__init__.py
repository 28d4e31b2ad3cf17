"""The backend interface: write a function of tensors once, and compile it for nnabla or torch."""

from twinrl.backends import ops
from twinrl.backends.base import Backend
from twinrl.backends.compiled import Function, Update
from twinrl.backends.layers import Layers
from twinrl.backends.network import Network
from twinrl.backends.optimizers import Adam, CenteredRMSprop, ClipNorm, RMSprop
from twinrl.backends.registry import get_backend
from twinrl.backends.tensor import Spec, Tensor

__all__ = [
    "Adam",
    "Backend",
    "CenteredRMSprop",
    "ClipNorm",
    "Function",
    "Layers",
    "Network",
    "RMSprop",
    "Spec",
    "Tensor",
    "Update",
    "get_backend",
    "ops",
]
