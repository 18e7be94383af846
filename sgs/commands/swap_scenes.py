"""Paste the people in your photos into other scenes, and write a labelled DGM4-format set.

OUT_DIR/DGM4/metadata gets test.json (the swaps and their originals, captioned three ways), a
control_*.json for each harmless change, and text_edits.json (false captions with word labels).
"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sgs.base.errors import InputError
from sgs.base.progress import track_progress
from sgs.base.text import escape_controls
from sgs.config.head import HeadConfig
from sgs.data.coco import read_coco
from sgs.data.masks import resize_mask
from sgs.data.swaps.sources import (
    SwapSourceImage,
    convert_coco_sources,
    list_directory_sources,
    read_record_sources,
)
from sgs.data.swaps.swap_set import SegmentedSource, SwapSet

if TYPE_CHECKING:
    from sgs.scoring.head import SceneHead

MASK_SIZE = (256, 256)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--data",
        type=Path,
        help="records with `image` and `text` (JSON, JSONL, CSV), or a directory",
    )
    source.add_argument("--coco", type=Path, help="COCO's instance annotations, or a .jsonl index")
    add("--captions", type=Path, help="with --coco: COCO's caption annotations")
    add("--img_root", type=Path, help="where image paths start; default: as in `sgs test`")
    add("--scenes", type=Path, help="a directory of scenes; default: those of your own photos")
    add("--out_dir", type=Path, default=Path("scene-swaps"), help="default: scene-swaps")
    add("--limit", type=int, help="use the first N photos")
    add("--seed", type=int, default=0, help="default: 0")
    add("--weights", type=Path, help="the scene head that finds subjects; default: the built-in")
    add("--model", help="a local directory with the head's backbone")
    add("--patch_model", help="a local directory with the head's DINOv2")
    add("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")


def run(args: argparse.Namespace) -> int:
    if args.seed < 0 or (args.limit is not None and args.limit < 1):
        raise InputError("--seed cannot be negative, and --limit must be at least 1.")
    metadata = args.out_dir / "DGM4/metadata"
    if metadata.exists():
        raise InputError(f"{metadata} exists already. Choose another --out_dir, or remove it.")
    if args.coco:
        sources = convert_coco_sources(read_coco(args.coco, args.img_root, args.captions))
    elif args.data.is_dir():
        sources = list_directory_sources(args.data)
    else:
        sources = read_record_sources(args.data, args.img_root)
    places = list_directory_sources(args.scenes) if args.scenes else []

    from sgs.runtime.device import Runtime
    from sgs.scoring.head import SceneHead

    config = HeadConfig(weights=args.weights)
    runtime = Runtime.select(args.device)
    head = SceneHead.load(config.weights_file, runtime, args.model, args.patch_model)
    progress = partial(track_progress, unit="photos")
    problems: list[str] = []
    photos = list(
        segment_sources(head, progress("Finding subjects", sources[: args.limit]), problems)
    )
    scenes = list(segment_sources(head, progress("Reading scenes", places), problems))
    for problem in problems:
        print(f"Skipped: {escape_controls(problem)}", file=sys.stderr)
    if places and not scenes:
        raise InputError(f"No image in {args.scenes} can be read.")
    swaps = SwapSet(photos, scenes, args.seed)
    counts = swaps.write(args.out_dir, partial(progress, "Swapping scenes"))
    print(
        f"{len(swaps.subjects):,} subjects in {len(photos):,} photos, {len(swaps.scenes):,} scenes."
    )
    for name, count in counts.items():
        print(escape_controls(f"{count:>8,} rows  {metadata / name}.json"))
    return 1 if problems else 0


def segment_sources(
    head: "SceneHead", sources: Iterable[SwapSourceImage], problems: list[str]
) -> Iterator[SegmentedSource]:
    """An outline, where there is one, is the subject. Unreadable photos go to `problems`."""
    for source in sources:
        try:
            image, outline = source.load_image(), source.draw_subject_mask()
        except InputError as error:
            problems.append(str(error))
            continue
        (predicted,), (embedding,) = head.encode_scenes([image])
        masks = [resize_mask(mask, MASK_SIZE) for mask in (outline, predicted) if mask is not None]
        subject, people = (masks[0], masks[0] | masks[-1]) if masks else (None, None)
        yield SegmentedSource(source, subject, people, embedding)
