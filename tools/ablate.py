"""`python tools/ablate.py` is `sgs ablate`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["ablate", *sys.argv[1:]]))
