"""One photo and caption with its labels, and how a row of a file becomes one."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.base.limits import MAX_CAPTION_CHARACTERS
from sgs.config.fields import Dataset
from sgs.data.classes import FAKE_CLASSES, PRISTINE, SCENE_MISMATCH, UNTYPED_CLASSES, parse_class

__all__ = [
    "FAKE_CLASSES",
    "PRISTINE",
    "SCENE_MISMATCH",
    "Record",
    "check_caption",
    "is_missing",
    "parse_numbers",
    "parse_record",
]

DGM4_LABEL_DATASETS = ("dgm4", "samm")


@dataclass(frozen=True, slots=True)
class Record:
    """A label that is None is not annotated; an empty one says that nothing was edited."""

    id: str | int
    image: str  # As the file gives it.
    source: str | bytes | Image  # The path to open, a file's content, or the image itself.
    text: str = ""
    dataset: Dataset = "custom"
    fake_cls: str | None = None  # `orig`, or FAKE_CLASSES in that order, joined by `&`.
    box: tuple[float, ...] | None = None  # Pixel corners.
    word_positions: tuple[int, ...] | None = None
    has_id: bool = False  # Otherwise `id` is the row's index in its file.
    source_index: int = 0  # The row's index in its files, before `only`, `split` and `limit`.
    source_row_count: int = 1  # The number of rows in those files.

    @property
    def upright(self) -> bool:
        """Whether to honour EXIF. DGM4's boxes and published numbers are for pixels as stored."""
        return self.dataset != "dgm4"

    @property
    def has_dgm4_labels(self) -> bool:
        """Whether the word indices and the empty-box rule are those of the original HAMMER."""
        return self.dataset in DGM4_LABEL_DATASETS

    @property
    def news_item(self) -> str | None:
        return f"{self.dataset}:{self.id}" if self.has_id else None


def parse_record(
    row: Any,
    position: int,
    root: str,
    dataset: Dataset,
    *,
    check_labels: bool = True,
    row_offset: int = 0,
    row_count: int = 1,
) -> Record:
    """Check one row of a file. `root` is where its image path starts, with a final slash."""
    if not isinstance(row, Mapping):
        raise InputError("it is not a record with `image` and `text`.")
    image = row.get("image")
    if not isinstance(image, str) or not image.strip() or "\0" in image:
        raise InputError("it has no `image` path.")
    path = image.strip().replace("\\", "/")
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
        id=position if _is_empty(row.get("id")) else _parse_id(row["id"]),
        image=image,
        source=path if re.match("/|[A-Za-z]:/", path) else root + path,
        text=text,
        dataset=dataset,
        fake_cls=fake_cls,
        box=box,
        word_positions=words,
        has_id=not _is_empty(row.get("id")),
        source_index=row_offset + position,
        source_row_count=row_count,
    )


def check_caption(text: Any) -> str:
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
    return value is None or value == ""


def _parse_id(value: Any) -> str | int:
    # A data frame with a gap in its ids writes them all as floats.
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
    count = len(text.split())
    if max(words) >= count and dataset in DGM4_LABEL_DATASETS:
        # DGM4's indices count the tokenizer's words, which also end at marks and CJK characters.
        count = max(count, len(re.findall(r"[^\W_\u3400-\u9fff]+|[^\s,.'!?\"()*#:;~/-]", text)))
    if max(words) >= count:
        raise InputError(
            f"fake_text_pos {max(words)} is out of range: the caption has {count} words, counted "
            "from 0. Correct it, or set `check_labels=false` to ignore such indices."
        )
