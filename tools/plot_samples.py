"""`python tools/plot_samples.py` is `sgs plot_samples`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["plot_samples", *sys.argv[1:]]))
