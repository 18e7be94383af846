"""The `check_crops` command: the paper's checker on crop files, into the released CSV."""

import csv
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL.Image import Image

from sgs import hub
from sgs.chunks import chunks
from sgs.data.crops.pairs import Pair
from sgs.data.images import identify_image, open_photo
from sgs.errors import InputError
from sgs.evaluation.store import Store, digest
from sgs.files import map_files
from sgs.report.progress import progress_bar
from sgs.runtime import Runtime, enforce_ieee_float32
from sgs.scoring.crop_caption import label, sts01
from sgs.scoring.networks.captions import CROP_SIZE, Captioner
from sgs.scoring.networks.sentences import SentenceSimilarity
from sgs.text import csv_cell, printable

COLUMNS = ("id", "fg_path", "bg_path", "fg_text", "bg_text", "sts01", "label")
CPU_PAIRS, GPU_PAIRS = 8, 32


@dataclass(frozen=True)
class CaptionSettings:
    """All that a crop's caption depends on."""

    model: str
    device: str
    dtype: torch.dtype
    max_new_tokens: int
    prompt: str | None = None


class StoredCaptions:
    """Captions by file content, kept under `folder`: only new or changed crops are captioned."""

    def __init__(self, settings: CaptionSettings, files: Sequence[Path], folder: Path) -> None:
        self.runtime = Runtime.choose(settings.device)
        revision = hub.revision(settings.model)
        described = {**vars(settings), "revision": revision, "loader": hub.LOADER_VERSION}
        self.store = Store(folder / digest(described)[:16], described)
        # An unreadable file has no key. Opening it will fail too, and say why in its row.
        identities = zip(files, map_files(identify_image, files), strict=True)
        self.keys = {path: identity.sha256 or "" for path, identity in identities}
        self.store.read(set(self.keys.values()))
        self.reused = sum(key in self.store for key in self.keys.values())
        self.errors: dict[Path, str] = {}
        self.captioner = None
        if any(key and key not in self.store for key in self.keys.values()):
            self.captioner = Captioner(
                settings.model,
                self.runtime,
                settings.max_new_tokens,
                settings.prompt,
                settings.dtype,
            )

    def fill(self, pairs: Sequence[Pair]) -> None:
        paths = [
            path for pair in pairs for path in _files(pair) if self.keys[path] not in self.store
        ]
        with ThreadPoolExecutor() as pool:
            crops = dict(zip(paths, pool.map(self._open, paths), strict=True))
        todo = {self.keys[path]: crop for path, crop in crops.items() if crop}
        if todo and self.captioner:
            rows = [{"text": text} for text in self.captioner(todo.values())]
            self.store.add(dict(zip(todo, rows, strict=True)), self.runtime.device.type)

    def text(self, path: Path | None) -> str:
        row = self.store.get(self.keys.get(path, "")) if path else None
        return str(row["text"]) if row else ""

    def error(self, pair: Pair) -> str | None:
        return (
            pair.error or " ".join(self.errors[p] for p in _files(pair) if p in self.errors) or None
        )

    def _open(self, path: Path) -> Image | None:
        try:
            # As in the released checker, the pixels are taken as stored.
            photo = open_photo(path, upright=False, background="black")
            if not self.keys[path]:
                raise InputError(f"Cannot read the image {path}: it changed during the run.")
        except InputError as error:
            self.errors[path] = str(error)
            return None
        return photo.image.resize(CROP_SIZE)


def check_pairs(
    pairs: Sequence[Pair],
    out_csv: Path,
    settings: CaptionSettings,
    sts_model: str,
    threshold: float,
) -> Counter[str]:
    """Write a row for each pair, batch by batch. Return the counts of Match, Mismatch and ERROR."""
    files = [path for pair in pairs for path in _files(pair)]
    captions = StoredCaptions(settings, files, out_csv.with_name(f"{out_csv.name}.captions"))
    cosines = SentenceSimilarity(sts_model, captions.runtime.device)
    if captions.reused:
        print(f"Reusing the captions of {captions.reused:,} crops.", file=sys.stderr)
    size = CPU_PAIRS if captions.runtime.device.type == "cpu" else GPU_PAIRS
    counts: Counter[str] = Counter()
    out_csv.parent.mkdir(parents=True, exist_ok=True)
    # Opened only now, so that a model that cannot load leaves an earlier file as it was.
    with (
        out_csv.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        progress_bar("Checking", len(pairs)) as advance,
        enforce_ieee_float32(),
    ):
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for batch in chunks(pairs, size):
            rows = _rows(batch, captions, cosines, threshold)
            writer.writerows(map(csv_cell, row) for row in rows)
            file.flush()
            counts.update(row[-1].partition(":")[0] for row in rows)
            advance(len(rows))
    return counts


def _rows(
    pairs: Sequence[Pair],
    captions: StoredCaptions,
    cosines: Callable[[list[str], list[str]], list[float]],
    threshold: float,
) -> list[list[str]]:
    captions.fill(pairs)
    fg, bg = [captions.text(p.fg) for p in pairs], [captions.text(p.bg) for p in pairs]
    rows = []
    for pair, fg_text, bg_text, cosine in zip(pairs, fg, bg, cosines(fg, bg), strict=True):
        result = [fg_text, bg_text, f"{sts01(cosine):.4f}", label(sts01(cosine), threshold)]
        if error := captions.error(pair):
            print(printable(f"id {pair.id}: {error}"), file=sys.stderr)
            result = ["", "", "", f"ERROR: {error}"]
        rows.append([pair.id, str(pair.fg or ""), str(pair.bg or ""), *result])
    return rows


def _files(pair: Pair) -> list[Path]:
    return [pair.fg, pair.bg] if pair.fg and pair.bg and not pair.error else []
