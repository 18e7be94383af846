"""`python tools/test.py` is `sgs test`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
