"""`python tools/submit.py` is `sgs submit`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["submit", *sys.argv[1:]]))
