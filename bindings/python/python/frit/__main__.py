"""The `frit` command."""

import signal
import sys

from ._native import run_command


def main() -> int:
    # Python's handler only notes a Ctrl-C for later, and no more Python runs.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["frit", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
