"""`python tools/edit_photos.py` is `sgs edit_photos`."""

import sys

from sgs.cli import main

if __name__ == "__main__":
    sys.exit(main(["edit_photos", *sys.argv[1:]]))
