"""`python tools/fit_head.py` is `sgs fit_head`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["fit_head", *sys.argv[1:]]))
