"""`python tools/predict.py` is `sgs predict`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
