"""Caption foreground and background crops, and label each pair Match or Mismatch."""

import argparse
from pathlib import Path

from sgs.base.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, "default: %(default)s"
    add("--fg_dir", type=Path, help="the foreground crops")
    add("--bg_dir", type=Path, help="the background crops")
    add("--out_csv", type=Path, required=True, help="running again resumes it")
    add("--data", type=Path, help="a CSV of id, fg, bg, or a JSON list of ids; default: by stem")
    add("--caption_model", default="Salesforce/blip-image-captioning-base", help=default)
    add("--caption_device", default="cpu", help="cpu (the default), cuda, cuda:N or auto")
    add("--caption_dtype", choices=("fp32", "bfloat16", "fp16"), default="fp32", help=default)
    add("--caption_prompt", help="default: none, or for a chat model a request for one sentence")
    add("--max_new_tokens", type=int, default=16, help=default)
    add("--sts_model", default="sentence-transformers/all-MiniLM-L6-v2", help=default)
    add("--threshold", type=float, default=0.55, help=f"Mismatch below this sts01; {default}")
    add("--max_images", type=int, help="only the first N pairs")


def run(args: argparse.Namespace) -> int:
    _check_arguments(args)
    from sgs.data.crops.pairs import read_pairs

    pairs = read_pairs(args.fg_dir, args.bg_dir, args.data)[: args.max_images or None]

    from sgs.scoring.checker import run_check_crops

    return run_check_crops(pairs, args)


def _check_arguments(args: argparse.Namespace) -> None:
    if not 0 <= args.threshold <= 1:
        raise InputError("--threshold must be from 0 to 1, as sts01 is.")
    if not 1 <= args.max_new_tokens <= 256:
        raise InputError("--max_new_tokens must be from 1 to 256.")
    if (args.max_images or 0) < 0:
        raise InputError("--max_images cannot be negative.")
    if args.out_csv.is_dir():
        raise InputError(f"--out_csv {args.out_csv} is a directory: name a file.")
    if args.data and args.out_csv.resolve() == args.data.resolve():
        raise InputError("--out_csv would overwrite --data: name another file.")
