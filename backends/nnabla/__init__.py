"""The nnabla backend: graphs become static graphs of `nn.Variable`s."""

import logging
import sys
import types
import warnings

# Left alone, importing nnabla configures the root logger and silences every FutureWarning.
_guard = logging.NullHandler()
logging.root.addHandler(_guard)
try:
    with warnings.catch_warnings():
        import nnabla
finally:
    logging.root.removeHandler(_guard)

# Each time it calls a PythonFunction, nnabla's compiled code tries `import nnabla` as a relative
# import first. Answering to that name too saves a search of the disk, some 50 µs a call.
# The stand-in is no package, or Python would load second copies of nnabla's modules through it.
_stand_in = sys.modules.setdefault("nnabla.nnabla", types.ModuleType("nnabla.nnabla"))
vars(_stand_in).update({k: v for k, v in vars(nnabla).items() if not k.startswith("__")})
