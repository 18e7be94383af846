"""Fit the scene head; write OUT_DIR/scene-head.safetensors and OUT_DIR/calibration.json.

Use them with `sgs test ... sgs.head.weights=OUT_DIR/scene-head.safetensors`.
"""

import argparse
from pathlib import Path

from sgs.commands.calibrate import parse_rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--coco",
        "--data",
        type=Path,
        required=True,
        help="photos with captions and outlined people: COCO's instance annotations, a .jsonl "
        "index, or a directory with an index.jsonl",
    )
    add(
        "--news",
        type=Path,
        nargs="+",
        default=[],
        help="authentic news photos, as .jsonl indexes with `image` and `captions`; default: a "
        "fifth of --coco",
    )
    add(
        "--backdrops",
        type=Path,
        help="generated images, as a .jsonl index with `image` and a `label` that starts with "
        "ordinary or surreal",
    )
    add(
        "--generated",
        type=Path,
        nargs="+",
        default=[],
        help="more generated images, as .jsonl indexes with `image`",
    )
    add("--captions", type=Path, help="COCO's caption annotations")
    add("--img_root", type=Path, help="where --coco's image paths start; default: its directory")
    add(
        "--limit",
        type=int,
        default=4000,
        help="use the first N of --coco and of each --news and --generated; default: 4000",
    )
    add(
        "--false_alarm_rate",
        default="0.02",
        help="the calibration's, as 0.02 (the default) or 2%%",
    )
    add("--out_dir", type=Path, default=Path("scene-head"), help="default: scene-head")
    add("--cache_dir", type=Path, help="for encoded photos; default: OUT_DIR/cache")
    add("--overwrite", action="store_true", help="replace existing weights and calibration")
    add("--seed", type=int, default=0, help="default: 0")
    add(
        "--model",
        help="a SigLIP, SigLIP 2 or CLIP model, by name or directory; default: the shipped head's",
    )
    add("--patch_model", help="a DINOv2 model, by name or directory; default: the shipped head's")
    add("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")


def run(args: argparse.Namespace) -> int:
    rate = parse_rate(args.false_alarm_rate)
    from sgs.training.head.run import run_fit_head

    return run_fit_head(args, rate)
