"""Make a data set of face and caption edits from COCO-style photos, to train hammer-small on."""

import argparse
from pathlib import Path

from sgs.base.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "photos", type=Path, help="COCO's person_keypoints file, or a .jsonl index with keypoints"
    )
    parser.add_argument("--images", type=Path, help="where image paths start; default: beside it")
    parser.add_argument("--captions", type=Path, help="COCO's captions file")
    parser.add_argument(
        "--out", type=Path, default=Path("datasets/local-edits"), help="default: %(default)s"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: 0")


def run(args: argparse.Namespace) -> int:
    from sgs.data.coco import read_coco
    from sgs.data.edits.edit_set import write_local_edits

    if args.seed < 0:
        raise InputError("--seed cannot be negative.")
    photos = read_coco(args.photos, args.images, args.captions)
    for split, row_count in write_local_edits(photos, args.out, args.seed).items():
        print(f"{args.out / split}.json: {row_count:,} rows")
    return 0
