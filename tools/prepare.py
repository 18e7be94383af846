"""`python tools/prepare.py` is `sgs prepare`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", *sys.argv[1:]]))
