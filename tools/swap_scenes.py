"""`python tools/swap_scenes.py` is `sgs swap_scenes`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["swap_scenes", *sys.argv[1:]]))
