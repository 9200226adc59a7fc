"""The `heddle` command of the wheel, which holds the tool beside its library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    tool = Path(__file__).parent / "bin" / "heddle"
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(tool, [str(tool), *sys.argv[1:]])


if __name__ == "__main__":
    main()
