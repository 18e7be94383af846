"""`python tools/serve.py` is `sgs serve`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["serve", *sys.argv[1:]]))
