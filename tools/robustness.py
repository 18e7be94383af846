"""`python tools/robustness.py` is `sgs robustness`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["robustness", *sys.argv[1:]]))
