"""`python tools/make_crops.py` is `sgs make_crops`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["make_crops", *sys.argv[1:]]))
