"""The paper's checker: caption crop files, compare the captions, and write the released CSV."""

import csv
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import torch
from PIL.Image import Image

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.base.files import map_files
from sgs.base.progress import show_progress_bar
from sgs.base.store import Store, hash_values
from sgs.base.text import escape_controls, escape_csv_cell
from sgs.data.crops.pairs import CropPair
from sgs.data.images import decode_image, identify_image
from sgs.runtime.device import Runtime, enforce_ieee_float32
from sgs.scoring.crop_caption import compute_sts01, get_label
from sgs.scoring.networks.captions import CROP_SIZE, Captioner
from sgs.scoring.networks.sentences import SentenceSimilarity

COLUMNS = ("id", "fg_path", "bg_path", "fg_text", "bg_text", "sts01", "label")
DTYPES = {"fp32": torch.float32, "bfloat16": torch.bfloat16, "fp16": torch.float16}
CPU_BATCH_SIZE, GPU_BATCH_SIZE = 8, 32


@dataclass(frozen=True)
class CaptionSettings:
    """The settings that determine a crop's caption."""

    model: str
    device: str
    dtype: torch.dtype
    max_new_tokens: int
    prompt: str | None = None


@dataclass(frozen=True)
class CropCaption:
    text: str


class StoredCaptions:
    """Caches captions in `directory` by the hash of each crop file."""

    def __init__(self, settings: CaptionSettings, files: Sequence[Path], directory: Path) -> None:
        self.runtime = Runtime.select(settings.device)
        revision = hub.get_revision(settings.model)
        store_settings = {**vars(settings), "revision": revision, "loader": hub.LOADER_VERSION}
        self.store = Store(
            lambda row: CropCaption(**row),
            directory / hash_values(store_settings)[:16],
            store_settings,
        )
        # An unreadable file has no key. Decoding fails too, and reports the cause.
        identities = zip(files, map_files(identify_image, files), strict=True)
        self.keys = {path: identity.sha256 or "" for path, identity in identities}
        self.store.read_outputs(set(self.keys.values()))
        self.reused_count = sum(key in self.store.outputs for key in self.keys.values())
        self.errors: dict[Path, str] = {}
        self.captioner = None
        if any(key and key not in self.store.outputs for key in self.keys.values()):
            self.captioner = Captioner(
                settings.model,
                self.runtime,
                settings.max_new_tokens,
                settings.prompt,
                settings.dtype,
            )

    def generate_missing_captions(self, pairs: Sequence[CropPair]) -> None:
        paths = [
            path
            for pair in pairs
            for path in _list_files(pair)
            if self.keys[path] not in self.store.outputs
        ]
        with ThreadPoolExecutor() as pool:
            crops = dict(zip(paths, pool.map(self._decode_crop, paths), strict=True))
        crops_by_key = {self.keys[path]: crop for path, crop in crops.items() if crop}
        if crops_by_key and self.captioner:
            rows = [CropCaption(text) for text in self.captioner(crops_by_key.values())]
            self.store.add_outputs(
                dict(zip(crops_by_key, rows, strict=True)), self.runtime.device.type
            )

    def get_caption(self, path: Path | None) -> str:
        caption = self.store.outputs.get(self.keys.get(path, "")) if path else None
        return caption.text if caption else ""

    def get_error(self, pair: CropPair) -> str | None:
        return (
            pair.error
            or " ".join(self.errors[p] for p in _list_files(pair) if p in self.errors)
            or None
        )

    def _decode_crop(self, path: Path) -> Image | None:
        try:
            # As in the released checker, EXIF orientation is ignored.
            photo = decode_image(path, applies_orientation=False, background="black")
            if not self.keys[path]:
                raise InputError(f"Cannot read the image {path}: it changed during the run.")
        except InputError as error:
            self.errors[path] = str(error)
            return None
        return photo.image.resize(CROP_SIZE)


def run_check_crops(pairs: Sequence[CropPair], args: Namespace) -> int:
    dtype = DTYPES[args.caption_dtype]
    settings = CaptionSettings(
        args.caption_model, args.caption_device, dtype, args.max_new_tokens, args.caption_prompt
    )
    counts = check_pairs(pairs, args.out_csv, settings, args.sts_model, args.threshold)
    totals = ", ".join(f"{counts[name]:,} {name}" for name in ("Match", "Mismatch", "ERROR"))
    print(escape_controls(f"{len(pairs):,} pairs in {args.out_csv}: {totals}."))
    return 1 if counts["ERROR"] else 0


def check_pairs(
    pairs: Sequence[CropPair],
    out_csv: Path,
    settings: CaptionSettings,
    sts_model: str,
    threshold: float,
) -> Counter[str]:
    """Write a row for each pair, batch by batch. Return the counts of Match, Mismatch and ERROR."""
    files = [path for pair in pairs for path in _list_files(pair)]
    captions = StoredCaptions(settings, files, out_csv.with_name(f"{out_csv.name}.captions"))
    compute_cosines = SentenceSimilarity(sts_model, captions.runtime.device)
    if captions.reused_count:
        print(f"Reusing the captions of {captions.reused_count:,} crops.", file=sys.stderr)
    batch_size = CPU_BATCH_SIZE if captions.runtime.device.type == "cpu" else GPU_BATCH_SIZE
    counts: Counter[str] = Counter()
    out_csv.parent.mkdir(parents=True, exist_ok=True)
    # The models load first, so that a loading error does not truncate an existing `out_csv`.
    with (
        out_csv.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        show_progress_bar("Checking", len(pairs)) as advance_progress,
        enforce_ieee_float32(),
    ):
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for batch in batched(pairs, batch_size):
            rows = _build_rows(batch, captions, compute_cosines, threshold)
            writer.writerows(map(escape_csv_cell, row) for row in rows)
            file.flush()
            counts.update(row[-1].partition(":")[0] for row in rows)
            advance_progress(len(rows))
    return counts


def _build_rows(
    pairs: Sequence[CropPair],
    captions: StoredCaptions,
    compute_cosines: Callable[[list[str], list[str]], list[float]],
    threshold: float,
) -> list[list[str]]:
    captions.generate_missing_captions(pairs)
    fg, bg = (
        [captions.get_caption(p.fg) for p in pairs],
        [captions.get_caption(p.bg) for p in pairs],
    )
    rows = []
    for pair, fg_text, bg_text, cosine in zip(pairs, fg, bg, compute_cosines(fg, bg), strict=True):
        result = [
            fg_text,
            bg_text,
            f"{compute_sts01(cosine):.4f}",
            get_label(compute_sts01(cosine), threshold),
        ]
        if error := captions.get_error(pair):
            print(escape_controls(f"id {pair.id}: {error}"), file=sys.stderr)
            result = ["", "", "", f"ERROR: {error}"]
        rows.append([pair.id, str(pair.fg or ""), str(pair.bg or ""), *result])
    return rows


def _list_files(pair: CropPair) -> list[Path]:
    return [pair.fg, pair.bg] if pair.fg and pair.bg and not pair.error else []
