"""`python tools/calibrate.py` is `sgs calibrate`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["calibrate", *sys.argv[1:]]))
