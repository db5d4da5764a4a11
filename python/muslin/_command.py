"""The `muslin` command."""

import signal
import sys

from . import _native

# `-P` keeps a `muslin.py` in the current folder from standing in for this package.
COMMAND = [sys.executable, "-P", "-m", "muslin"]


def main() -> int:
    # Python would hold Ctrl-C back until the command returned, and hide a file that grew too large.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform != "win32":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return _native.command(COMMAND, sys.argv[1:])
