import os
import sys

# `python -m` searches the working folder first, and that may be a run folder from anywhere.
if sys.path[0] == os.getcwd():
    del sys.path[0]

from twinrl.cli.main import main

main()
