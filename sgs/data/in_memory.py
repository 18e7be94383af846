"""Build records from Python objects: paths, images, arrays, tensors, bytes, files, DataFrames."""

import io
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sgs.base.errors import InputError
from sgs.base.limits import MAX_PIXELS
from sgs.config.fields import Dataset
from sgs.data.images import NamedBytes
from sgs.data.pixels import DEPTH_RANGES, MIN_DEEP_FLOAT_PEAK, convert_to_rgb
from sgs.data.record import Record, check_caption, is_missing

CHANNEL_COUNTS = (1, 3, 4)
IMAGE_TYPES = "a path, a PIL image, a NumPy array, a tensor, bytes or a binary file"


def is_single_image(value: Any) -> bool:
    if _is_pixel_array(value):
        return bool(value.ndim != 4)
    is_source = isinstance(value, str | os.PathLike | Image.Image | bytes | bytearray | memoryview)
    return is_source or callable(getattr(value, "read", None))


def is_single_caption(value: Any) -> bool:
    return isinstance(value, str) or not _is_sequence(value)


def build_records(images: Any, text: Any, dataset: Dataset | None) -> list[Record]:
    """Pair one or many `images` with one or many captions, or read both from a DataFrame."""
    ids: Sequence[Any] = ()
    if _is_instance(images, "pandas", "DataFrame"):
        ids = images["id"].tolist() if list(images.columns).count("id") == 1 else ()
        images, text = _read_frame_columns(images, text)
    captions = None if is_single_caption(text) else list(text)
    if is_single_image(images):
        sources = [_convert_image(images)] * (1 if captions is None else len(captions))
    elif _is_sequence(images):
        sources = list(map(_convert_image, images))
    else:
        raise InputError(
            f"`image` must be {IMAGE_TYPES}, a sequence of those, or a DataFrame, not "
            f"{type(images).__name__}."
        )
    if captions is None:
        captions = [text] * len(sources)
    if len(captions) != len(sources):
        raise InputError(f"There are {len(sources)} images, but {len(captions)} captions.")
    return [
        Record(
            _convert_id(ids[index], index) if ids else index,
            name.encode(errors="replace").decode(),
            source,
            _convert_caption(caption),
            dataset or "custom",
            source_index=index,
            source_row_count=len(sources),
        )
        for index, ((name, source), caption) in enumerate(zip(sources, captions, strict=True))
    ]


def _is_instance(value: Any, module: str, class_name: str) -> bool:
    """Return whether `value` is a `module.class_name`, without importing `module`."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


def _is_pixel_array(value: Any) -> bool:
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind not in "OUT"
    return is_numeric or _is_instance(value, "torch", "Tensor")


def _is_sequence(value: Any) -> bool:
    """Return whether iterating `value` yields items in order, unlike a mapping or a set."""
    return (
        isinstance(value, Iterable)
        and not isinstance(value, bytes | bytearray | memoryview | Mapping | set | frozenset)
        and not _is_instance(value, "pandas", "DataFrame")
        and getattr(value, "ndim", 1) > 0
    )


def _read_frame_columns(frame: Any, text: Any) -> tuple[list[Any], Any]:
    names = [str(name).strip().lower() for name in frame.columns]
    caption_column = next((name for name in ("text", "caption") if name in names), None)
    columns_hint = f"this one has: {', '.join(map(str, frame.columns)) or 'none'}"
    if names.count("image") != 1 or names.count(caption_column or "text") > 1:
        raise InputError(f"A DataFrame needs one `image` and one `text` column; {columns_hint}.")
    if caption_column is None and text is None and set(names) - {"image", "id"}:
        raise InputError(
            f'A DataFrame needs a `text` column, or `text=""` for none; {columns_hint}.'
        )
    if caption_column and text is not None:
        raise InputError(f"The DataFrame has a `{caption_column}` column, so omit `text`.")
    if caption_column:
        text = frame.iloc[:, names.index(caption_column)].tolist()
    return frame.iloc[:, names.index("image")].tolist(), text


def _convert_id(value: Any, default: int) -> str | int:
    if is_missing(value):
        return default
    return value if isinstance(value, int) else str(value)


def _convert_caption(value: Any) -> str:
    if not (isinstance(value, str | int | float | np.number) or is_missing(value)):
        raise InputError(
            f"`text` must be a string or a sequence of strings, not {type(value).__name__}."
        )
    return check_caption(value)


def _convert_image(value: Any) -> tuple[str, str | bytes | Image.Image]:
    """Return the image's name and its source. Only paths and named files have a name."""
    if isinstance(value, str | os.PathLike):
        return (path := os.fsdecode(value)), path
    if isinstance(value, Image.Image):
        return "", value
    if isinstance(value, bytes | bytearray | memoryview):
        return "", bytes(value)
    if _is_pixel_array(value):
        return "", _convert_array(value)
    if is_single_image(value):
        content, name = NamedBytes(_read_file(value)), getattr(value, "name", "")
        content.filename = name if isinstance(name, str) else ""
        return content.filename, content
    raise InputError(f"An image must be {IMAGE_TYPES}, not {type(value).__name__}.")


def _read_file(file: Any) -> bytes:
    try:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)  # As Pillow does, so that a buffer that was just written can be passed.
        content = None if isinstance(file, io.TextIOBase) else file.read()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read an image from {type(file).__name__}: {error}") from error
    if not isinstance(content, bytes):
        raise InputError(f"An image file must be opened as binary, not {type(file).__name__}.")
    return content


def _convert_array(value: Any) -> Image.Image:
    """Convert an array (H, W), (H, W, C) or (C, H, W) to an image.

    If the shape fits both layouts, a tensor is channels-first and an ndarray is channels-last.
    """
    array, is_tensor = value, not isinstance(value, np.ndarray)
    description = f"{type(value).__name__} of shape {tuple(value.shape)} and dtype {value.dtype}"
    if is_tensor:
        tensor = value.detach().cpu().to_dense()
        array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if array.ndim == 2:
        array = np.asarray(array)[..., None]
    elif array.ndim == 3 and len(array) in CHANNEL_COUNTS:
        is_channels_first = is_tensor or array.shape[2] not in CHANNEL_COUNTS
        array = np.moveaxis(array, 0, -1) if is_channels_first else array
    if array.ndim != 3 or array.shape[2] not in CHANNEL_COUNTS or array.dtype.kind not in "buif":
        raise InputError(
            f"Cannot read an image from {description}: expected real numbers of shape (H, W), "
            "(H, W, C) or (C, H, W), with 1, 3 or 4 channels."
        )
    if not 0 < array.shape[0] * array.shape[1] <= MAX_PIXELS:
        raise InputError(f"An image needs 1 to {MAX_PIXELS:,} pixels; got {description}.")
    try:
        pixels = _scale_to_uint8(array)
    except ValueError:
        raise InputError(
            f"Cannot read an image from {description}: its values run from {array.min():g} to "
            f"{array.max():g}; expected 0 to 1 or 0 to 255, before any normalization."
        ) from None
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _scale_to_uint8(array: NDArray[Any]) -> NDArray[np.uint8]:
    """Return an 8-bit copy of values from 0 to 1 or 0 to 255, or of 16-bit `uint16` values.

    Raise ValueError for any other range, which arithmetic on 8-bit pixels can also produce.
    """
    if array.dtype == np.uint8:
        return array.copy()
    peak = float(array.max())
    if array.dtype == np.uint16 and int(peak) in DEPTH_RANGES[16]:
        return (array >> 8).astype(np.uint8)
    if array.dtype.kind in "iu":
        if array.min() < 0 or peak > 255:
            raise ValueError(peak)
        return array.astype(np.uint8)
    if peak >= MIN_DEEP_FLOAT_PEAK:
        raise ValueError(peak)
    samples = Image.fromarray(array.reshape(len(array), -1).astype(np.float32))
    scaled = convert_to_rgb(samples, applies_orientation=False, background=None)
    return np.asarray(scaled.getchannel(0)).reshape(array.shape)
