"""`python tools/train.py` is `sgs train`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
