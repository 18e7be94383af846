"""`python tools/check_crops.py` is `sgs check_crops`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["check_crops", *sys.argv[1:]]))
