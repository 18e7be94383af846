"""Fit the scene head; write OUT_DIR/scene-head.safetensors and OUT_DIR/calibration.json.

Use them with `sgs test ... sgs.head.weights=OUT_DIR/scene-head.safetensors`.
"""

import argparse
from pathlib import Path

from sgs.commands.calibrate import parse_rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    first_stage = parser.add_mutually_exclusive_group(required=True)
    first_stage.add_argument(
        "--coco",
        "--data",
        type=Path,
        help="photos with captions and outlined people: COCO's instance annotations, a .jsonl "
        "index, or a directory with an index.jsonl",
    )
    first_stage.add_argument(
        "--base", type=Path, help="a head's file: keep its first stage, and fit only the second"
    )
    add(
        "--news",
        type=Path,
        nargs="+",
        default=[],
        help="authentic news photos, as .jsonl indexes with `image` and `captions`, for the second "
        "stage and the calibration; default: a fifth of the other photos",
    )
    add(
        "--backdrops",
        type=Path,
        help="a .jsonl index with `image`, and a `label` that starts with ordinary or surreal",
    )
    add("--captions", type=Path, help="COCO's caption annotations")
    add("--img_root", type=Path, help="where --coco's image paths start; default: its directory")
    add(
        "--limit",
        type=int,
        default=4000,
        help="use the first N of --coco and of each --news; default: 4000",
    )
    add(
        "--authentic",
        type=Path,
        nargs="+",
        default=[],
        help="more authentic photos, as .jsonl indexes with `image` and optional `captions`",
    )
    add(
        "--per_source",
        type=int,
        default=800,
        help="use the first N of each --authentic and --sentences; default: 800",
    )
    add(
        "--sentences",
        type=Path,
        nargs="+",
        default=[],
        help="text files of sentences that describe no scene, such as headlines, one per line",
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
    add("--resnet", help="a local directory with the mask head's ResNet-18")
    add("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")


def run(args: argparse.Namespace) -> int:
    rate = parse_rate(args.false_alarm_rate)
    from sgs.training.head.run import run_fit_head

    return run_fit_head(args, rate)
