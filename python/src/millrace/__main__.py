"""The millrace command."""

import os
import signal
import sys

from millrace.broker import binary


def main() -> None:
    """Become the binary, so that signals and the exit code are its own."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.execv(binary(), ["millrace", *sys.argv[1:]])


if __name__ == "__main__":
    main()
