"""The `Record` type, a photo and caption with labels, and the parser from a row to a record."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.base.limits import MAX_CAPTION_CHARACTERS
from sgs.config.fields import Dataset
from sgs.config.perturbation import Perturbation
from sgs.data.classes import FAKE_CLASSES, PRISTINE, SCENE_MISMATCH, UNTYPED_CLASSES, parse_class
from sgs.data.dgm4plus import ATTRIBUTE_WORD_OFFSET, ORIGIN_FILE

__all__ = [
    "FAKE_CLASSES",
    "PRISTINE",
    "SCENE_MISMATCH",
    "ReadSummary",
    "Record",
    "check_caption",
    "is_missing",
    "parse_id",
    "parse_numbers",
    "parse_record",
]

DGM4_LABEL_DATASETS = ("dgm4", "samm")


@dataclass
class ReadSummary:
    """What one call of `read_records` read and left out. All its records share one instance."""

    files: list[Path] = field(default_factory=list)
    skipped_missing_count: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Record:
    """A photo and caption. A label is None if unannotated, and empty if nothing was edited."""

    id: str | int
    image: str  # As the file gives it.
    source: str | bytes | Image  # The path to open, a file's content, or the image itself.
    text: str = ""
    dataset: Dataset = "custom"
    fake_cls: str | None = None  # `orig`, or FAKE_CLASSES in that order, joined by `&`.
    box: tuple[float, ...] | None = None  # Pixel corners.
    word_positions: tuple[int, ...] | None = None  # As the file gives them.
    has_id: bool = False  # Otherwise `id` is the row's index in its file.
    source_index: int = 0  # The row's index in its files, before `only`, `split` and `limit`.
    source_row_count: int = 1  # The number of rows in those files.
    read_summary: ReadSummary | None = field(default=None, compare=False, repr=False)
    perturbation: Perturbation | None = None  # Applied at decoding. `Pipeline` sets it.
    # The values in the columns that `slices` and `where` name; None if they name no column.
    slice_values: Mapping[str, str] | None = field(default=None, compare=False)

    @property
    def applies_orientation(self) -> bool:
        """Whether to honour EXIF. The boxes of DGM4 and SAMM are for pixels as stored."""
        return not self.has_dgm4_labels

    @property
    def has_dgm4_labels(self) -> bool:
        """Whether decoding, word indices and the empty-box rule are the original HAMMER's."""
        return self.dataset in DGM4_LABEL_DATASETS

    @property
    def news_item(self) -> str | None:
        """The key that groups rows by `id`. None for DGM4+, whose unrelated rows share ids."""
        return f"{self.dataset}:{self.id}" if self.has_id and self.dataset != "dgm4plus" else None

    @property
    def edited_word_indices(self) -> tuple[int, ...] | None:
        """`word_positions`, corrected for the offset in the `text_attribute` rows of DGM4+."""
        positions = self.word_positions
        if positions and self.dataset == "dgm4plus" and "text_attribute" in (self.fake_cls or ""):
            return tuple(position + ATTRIBUTE_WORD_OFFSET for position in positions)
        return positions


def parse_record(
    row: Any,
    position: int,
    root: str,
    dataset: Dataset,
    *,
    check_labels: bool = True,
    row_offset: int = 0,
    row_count: int = 1,
    read_summary: ReadSummary | None = None,
) -> Record:
    """Validate the row at index `position`. `root` is the image root, with a trailing slash."""
    if not isinstance(row, Mapping):
        raise InputError("it is not a record with `image` and `text`.")
    image = row.get("image")
    if not isinstance(image, str) or not image.strip() or "\0" in image:
        raise InputError("it has no `image` path.")
    text = check_caption(row.get("text"))
    if not text.strip():
        text = check_caption(row.get("caption")) or text
    fake_cls = (
        None if _is_empty(row.get("fake_cls")) else parse_class(str(row["fake_cls"]), dataset)
    )
    box: tuple[float, ...] | None = _parse_box(row.get("fake_image_box"), check_labels)
    words: tuple[int, ...] | None = _parse_words(row.get("fake_text_pos"))
    if check_labels and words:
        _check_words(words, text, dataset)
    # The original takes an empty field to mean "nothing edited", whatever the class says.
    is_untyped = fake_cls is None or fake_cls in UNTYPED_CLASSES
    if is_untyped or dataset not in DGM4_LABEL_DATASETS:
        if not box and (is_untyped or re.search("face|scene", fake_cls or "")):
            box = None
        if not words and (is_untyped or "text_" in (fake_cls or "")):
            words = None
    return Record(
        id=position if _is_empty(row.get("id")) else parse_id(row["id"]),
        image=image,
        source=_resolve_image_path(image, root, dataset),
        text=text,
        dataset=dataset,
        fake_cls=fake_cls,
        box=box,
        word_positions=words,
        has_id=not _is_empty(row.get("id")),
        source_index=row_offset + position,
        source_row_count=row_count,
        read_summary=read_summary,
    )


def _resolve_image_path(image: str, root: str, dataset: Dataset) -> str:
    """Return the path to open. `os.path` is used because it is faster than building a Path."""
    path = image.strip().replace("\\", "/")
    if re.match("/|[A-Za-z]:/", path):
        # A leading slash can also stand for the image root, as in MMFakeBench.
        preferred, alternative = path, root + path.lstrip("/")
    elif dataset == "dgm4plus":
        preferred, alternative = root + path, f"{root}{ORIGIN_FILE.parts[0]}/{path}"
    else:
        return root + path
    is_preferred = os.path.exists(preferred) or not os.path.exists(alternative)  # noqa: PTH110
    return preferred if is_preferred else alternative


def check_caption(text: Any) -> str:
    """Return `text` as a valid Unicode caption, which is empty if `text` is missing."""
    if not isinstance(text, str):
        if is_missing(text):
            return ""
        if not isinstance(text, Real):
            raise InputError(f"its `text` must be one caption, not {type(text).__name__}.")
    caption = str(text)
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise InputError(
            f"the caption has {len(caption):,} characters; the limit is {MAX_CAPTION_CHARACTERS:,}."
        )
    return caption.encode(errors="replace").decode()


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, Real) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def _is_empty(value: Any) -> bool:
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def parse_id(value: Any) -> str | int:
    """Return an id as text or an integer. pandas writes ids as floats if any is missing."""
    if isinstance(value, str):
        return value[:-2] if value.endswith(".0") and value[:-2].isdecimal() else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value if isinstance(value, int) else str(value)


def parse_numbers(value: Any) -> list[float]:
    """Read a list of numbers, or a cell such as `[1, 2]`; raise ValueError on anything else."""
    if isinstance(value, str):
        value = re.findall(r"[^\s,;]+", value.strip("[]() "))
    items = [] if value is None else value if isinstance(value, list) else [value]
    if any(isinstance(item, bool) or not isinstance(item, int | float | str) for item in items):
        raise ValueError(value)
    numbers = [float(item) for item in items]
    if not all(math.isfinite(number) and abs(number) < 1e9 for number in numbers):
        raise ValueError(value)
    return numbers


def _parse_box(value: Any, check_order: bool) -> tuple[float, ...]:
    try:
        if not (box := tuple(parse_numbers(value))):
            return ()
        xmin, ymin, xmax, ymax = box
    except ValueError:
        raise InputError(
            f"fake_image_box {str(value)[:80]} is malformed: give [xmin, ymin, xmax, ymax] or []."
        ) from None
    if any(box) and max(map(abs, box)) < 2 and xmax - xmin <= 1 and ymax - ymin <= 1:
        raise InputError(
            f"fake_image_box {value} looks normalized: give pixels, not fractions of the image."
        )
    if check_order and (xmax <= xmin or ymax <= ymin):
        raise InputError(
            f"fake_image_box {value} is inverted or empty: give [xmin, ymin, xmax, ymax]."
        )
    if check_order and min(xmax - xmin, ymax - ymin) < 1:
        raise InputError(f"fake_image_box {value} is less than one pixel wide or high.")
    return box


def _parse_words(value: Any) -> tuple[int, ...]:
    try:
        numbers = parse_numbers(value)
        if not all(number >= 0 and number.is_integer() for number in numbers):
            raise ValueError(value)
    except ValueError:
        raise InputError(
            f"fake_text_pos {str(value)[:80]} is malformed: give word indices from 0, as in [2, 3]."
        ) from None
    return tuple(int(number) for number in numbers)


def _check_words(words: tuple[int, ...], text: str, dataset: Dataset) -> None:
    word_count = len(text.split())
    if max(words) >= word_count and dataset in DGM4_LABEL_DATASETS:
        # DGM4's indices count the tokenizer's words, which also end at marks and CJK characters.
        word_count = max(
            word_count, len(re.findall(r"[^\W_\u3400-\u9fff]+|[^\s,.'!?\"()*#:;~/-]", text))
        )
    if max(words) >= word_count:
        raise InputError(
            f"fake_text_pos {max(words)} is out of range: the caption has {word_count} words, "
            "counted from 0. Correct it, or set `check_labels=false` to ignore such indices."
        )
