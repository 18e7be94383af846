"""Cut photos into OUT_DIR/fg/ID.png and OUT_DIR/bg/ID.png, and save OUT_DIR/masks/ID.png."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any, Self

from PIL import Image

from sgs.base.errors import InputError
from sgs.base.files import map_files, write_atomically
from sgs.base.progress import show_progress_bar
from sgs.base.text import escape_controls
from sgs.config import Component, EvalConfig, SgsConfig, load_config, parse_config
from sgs.config.fields import Dataset
from sgs.data.crops.files import (
    MANIFEST,
    ManifestEntry,
    assign_file_names,
    create_manifest_entry,
    read_manifest,
    write_manifest,
)
from sgs.data.dgm4plus import find_origin_file, select_new_origin_rows
from sgs.data.images import decode_record_image
from sgs.data.layout import check_image_files, infer_data_root, infer_dataset
from sgs.data.masks import Mask, resize_mask
from sgs.data.record import Record, parse_record
from sgs.data.tables import read_table
from sgs.plugins import SEGMENTERS, Plugin
from sgs.regions.base import Segmenter
from sgs.regions.crops import cut_crops
from sgs.regions.precomputed import Precomputed
from sgs.scoring.validation import validate_masks

DIRECTORIES = ("fg", "bg", "masks")
BATCH_SIZE = 8
SEGMENTER_FLAGS = ("model", "imgsz", "conf", "topk", "min_area_frac")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data", type=Path, required=True, help="records with `id` and `image`: JSON, JSONL or CSV"
    )
    add("--img_root", type=Path, help="where image paths start; default: as in `sgs test`")
    add("--out_dir", type=Path, default=Path("crops"), help="default: crops")
    add("--segmenter", help="head (the default), sam, yolo, centre, precomputed or FILE.py:Class")
    add("--config", help="take the segmenter from this config's `sgs.segmenter`")
    add("options", nargs="*", metavar="key=value", help="other options of the segmenter")
    add("--model", help="the segmenter's weights; a .pt file, such as yolov8s-seg.pt, selects yolo")
    add("--imgsz", type=int, help="the detector's input size; default: 896 (yolo), 480 (sam)")
    add("--conf", type=float, help="the detector's minimum score; default: 0.25 (yolo), 0.7 (sam)")
    add("--topk", type=int, help="keep this many of the largest people; default: 3")
    add("--min_area_frac", type=float, help="ignore people below this share; default: 0.01")
    radius: dict[str, Any] = {"type": int, "choices": range(257), "metavar": "RADIUS"}
    add("--close", default=1, help="close the mask; default: 1", **radius)
    add("--dilate", default=2, help="then dilate it; default: 2", **radius)
    add("--overwrite", action="store_true", help="replace existing crops")
    add("--check", action="store_true", help="only check that every image exists")
    add("--dataset", choices=("dgm4", "dgm4plus", "custom"), help="dgm4 ignores EXIF orientation")
    add("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")


def run(args: argparse.Namespace) -> int:
    sources = CropSources.read(args.data, args.img_root, args.dataset)
    for problem in (*sources.problems, *sources.missing):
        print(escape_controls(problem, keep_lines=True), file=sys.stderr)
    if args.check:
        if sources.problems or sources.missing:
            return 1
        print(f"All {len(sources.records):,} images exist.")
        return 0
    segmenter = _resolve_segmenter(args)
    writer = CropWriter(
        args.out_dir, segmenter, args.close, args.dilate, args.overwrite, args.device
    )
    writer.write_crops(sources.records)
    lines = [f"{writer.written_count:,} pairs written to {args.out_dir} by `{segmenter.type}`."]
    if writer.no_subject_count:
        lines.append(f"{writer.no_subject_count:,} had no subject, and took the centre square.")
    if existing_count := len(sources.records) - writer.written_count - len(writer.failed_names):
        lines.append(f"{existing_count:,} were there already; --overwrite replaces them.")
    if failed_count := len(writer.failed_names) + len(sources.problems):
        lines.append(f"{failed_count:,} records could not be used.")
    print(escape_controls(" ".join(lines)))
    return 1 if failed_count else 0


def _resolve_segmenter(args: argparse.Namespace) -> Plugin:
    scene = (load_config(EvalConfig, args.config).sgs if args.config else None) or SgsConfig()
    kind = args.segmenter or ("yolo" if str(args.model).endswith(".pt") else scene.segmenter.type)
    values = scene.segmenter.model_dump() if kind == scene.segmenter.type else {"type": kind}
    if kind == "head" and scene.head:
        values |= scene.head.model_dump()
    flags = {name: getattr(args, name) for name in SEGMENTER_FLAGS}
    if kind in ("head", "centre", "precomputed"):
        # The released script's command lines pass these flags, and must still run.
        for name in ("imgsz", "conf"):
            if flags.pop(name) is not None:
                print(f"--{name} has no effect: `{kind}` uses no detector.", file=sys.stderr)
    component = parse_config(Component, values, args.options, **flags)
    return Plugin.resolve(f"The `{kind}` segmenter", component, SEGMENTERS)


@dataclass(frozen=True)
class CropSources:
    """The usable records by file stem, and the error messages of the other records."""

    records: dict[str, Record]
    problems: list[str]
    missing: list[str]  # One summary of the images that are missing, with the fix.

    @classmethod
    def read(cls, data: Path, root: Path | None, dataset: Dataset | None) -> Self:
        dataset = dataset or infer_dataset(data)
        root, rows = root or infer_data_root(data, dataset), read_table(data, ["image"])
        if dataset == "dgm4plus" and (origin_file := find_origin_file(data)):
            rows += select_new_origin_rows(read_table(origin_file, ["image"]), rows)
        located, problems = [], []
        for index, (location, row) in enumerate(rows):
            # Labels are not validated, since crops do not use them.
            keys = {key: row.get(key) for key in ("id", "image")} if isinstance(row, dict) else row
            try:
                located.append(
                    (location, parse_record(keys, index, f"{root.absolute()}/", dataset))
                )
            except InputError as error:
                problems.append(f"{data}, {location}: {error}")
        if not located:
            raise InputError(problems[0] if problems else f"{data} has no records.")
        records = [record for _, record in located]
        names = assign_file_names([str(record.id) for record in records])
        missing = check_image_files(data, root, located)
        if missing and not any(Path(str(record.source)).is_file() for record in records):
            raise InputError(
                missing[0]
                .replace("`data_root=", "`--img_root ")
                .replace("`data_root`", "--img_root")
            )
        return cls(dict(zip(names, records, strict=True)), problems, missing)


@dataclass
class CropWriter:
    out_dir: Path
    segmenter: Plugin
    close: int
    dilate: int
    overwrite: bool = False
    device: str = "auto"
    written_count: int = 0
    no_subject_count: int = 0
    failed_names: list[str] = field(default_factory=list)

    def write_crops(self, records: dict[str, Record]) -> None:
        """Write the crops that `out_dir` lacks. Records with the same image share one mask."""
        manifest = self.out_dir / MANIFEST
        stored_entries = read_manifest(manifest) if manifest.exists() else {}
        entries = dict(
            zip(records, map_files(create_manifest_entry, list(records.values())), strict=True)
        )
        pending = {
            name: records[name]
            for name in records
            if self._needs_writing(name, entries[name], stored_entries)
        }
        if not pending:
            return
        from sgs.runtime.device import Runtime

        segmenter = self.segmenter.build(Runtime.select(self.device))
        # Stale files are deleted first, so that the manifest is valid if the process is killed.
        for name in pending:
            if name in stored_entries and not stored_entries[name].matches(entries[name]):
                for path in self._get_paths(name):
                    path.unlink(missing_ok=True)
        write_manifest(manifest, stored_entries | entries)
        groups: dict[str, list[str]] = {}
        for name, record in pending.items():
            groups.setdefault(
                name if isinstance(segmenter, Precomputed) else record.image, []
            ).append(name)
        with (
            show_progress_bar("Cropping", len(pending)) as advance_progress,
            ThreadPoolExecutor() as pool,
        ):
            for batch in self._decode_batches(list(groups.values()), pending, advance_progress):
                names, images = zip(*batch, strict=True)
                masks = self._segment_images(
                    segmenter, [pending[group[0]] for group in names], images
                )
                list(pool.map(self._save_crops, names, images, masks))
                for group, mask in zip(names, masks, strict=True):
                    self.written_count += len(group)
                    self.no_subject_count += len(group) * (mask is None)
                    advance_progress(len(group))

    def _needs_writing(
        self, name: str, entry: ManifestEntry, stored_entries: dict[str, ManifestEntry]
    ) -> bool:
        if self.overwrite:
            return True
        exists = [path.exists() for path in self._get_paths(name)[:2]]
        if any(exists) and not stored_entries.get(name, entry).matches(entry):
            raise InputError(
                f"{self._get_paths(name)[0]} was cut from another image "
                f"({stored_entries[name].image}) than this {entry.image}. Choose another "
                "--out_dir, or pass --overwrite."
            )
        return not all(exists)

    def _decode_batches(
        self,
        groups: list[list[str]],
        records: dict[str, Record],
        advance_progress: Callable[[int], None],
    ) -> Iterator[list[tuple[list[str], Image.Image]]]:
        for batch_groups in batched(groups, BATCH_SIZE):
            batch = []
            for names in batch_groups:
                try:
                    batch.append((names, decode_record_image(records[names[0]]).image))
                except InputError as error:
                    self.failed_names += names
                    print(escape_controls(f"id {records[names[0]].id}: {error}"), file=sys.stderr)
                    advance_progress(len(names))
            if batch:
                yield batch

    def _segment_images(
        self,
        segmenter: Segmenter | Precomputed,
        records: list[Record],
        images: Sequence[Image.Image],
    ) -> list[Mask | None]:
        if isinstance(segmenter, Precomputed):
            masks = list(map(segmenter.read_mask, records, images))
        else:
            import torch

            from sgs.runtime.device import enforce_ieee_float32

            with torch.no_grad(), enforce_ieee_float32():
                masks = segmenter([image.copy() for image in images])
        return validate_masks(self.segmenter.key, masks, len(images))

    def _save_crops(self, names: list[str], image: Image.Image, mask: Mask | None) -> None:
        if mask is not None:
            mask = resize_mask(mask, image.size)
        fg, bg = cut_crops(image, mask, self.close, self.dilate)
        mask_image = Image.new("1", image.size) if mask is None else Image.fromarray(mask)
        for name in names:
            # The foreground is written last, because its existence marks the record as complete.
            for path, crop in zip(self._get_paths(name)[::-1], (mask_image, bg, fg), strict=True):
                with write_atomically(path) as partial:
                    crop.save(partial, compress_level=1)

    def _get_paths(self, name: str) -> list[Path]:
        return [self.out_dir / directory / f"{name}.png" for directory in DIRECTORIES]
