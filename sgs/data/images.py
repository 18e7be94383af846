"""List, identify and decode image files, without changing any process-wide Pillow setting."""

import hashlib
import io
import mimetypes
import re
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

from PIL import Image, ImageFile, UnidentifiedImageError

from sgs.base.errors import InputError
from sgs.base.files import hash_and_peek_file
from sgs.base.limits import MAX_IMAGE_SIDE, MAX_PIXELS
from sgs.base.text import escape_controls
from sgs.data.perturbations import perturb_image
from sgs.data.pixels import convert_to_rgb, get_orientation, has_high_bit_depth
from sgs.data.record import Record

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
JPEG_START, JPEG_END, PNG_START = b"\xff\xd8", b"\xff\xd9", b"\x89PNG\r\n\x1a\n"
HEIF_START = rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)"
PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")
_LOAD_LOCK = threading.Lock()
TRUNCATED = "the file is truncated"
_SIZE_LIMIT_REASON = f"it is over the limit of {MAX_PIXELS:,} pixels, or {MAX_IMAGE_SIDE:,} a side"

type ImageSource = str | Path | bytes | Image.Image  # Bytes are a file's content.


class NamedBytes(bytes):
    """A file's content with its `filename`, which errors quote, as for a PIL image."""

    filename = ""


@dataclass(frozen=True)
class DecodedImage:
    image: Image.Image
    truncated: bool = False


class ImageIdentity(NamedTuple):
    sha256: str | None  # None if the image cannot be read.
    has_transparency: bool = False
    has_high_bit_depth: bool = False


class _EndOfFileReader(io.BufferedReader):
    """Records a read at the end of the file, which `LOAD_TRUNCATED_IMAGES` would hide."""

    is_exhausted = False

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.is_exhausted |= not data and not self.peek(1)
        return data


def list_images(directory: Path, *, nested: bool = True) -> list[Path]:
    """Return the images among `list_files(directory)`, and print how many files were skipped."""
    return select_images(list_files(directory, nested=nested))


def list_files(directory: Path, *, nested: bool = True) -> list[Path]:
    """Return the sorted paths of the files in `directory` and, if `nested`, its subdirectories.

    Hidden files, such as macOS's `._x.jpg`, and hidden subdirectories are ignored.
    """
    depth = len(directory.parts)
    return sorted(
        path
        for path in (directory.rglob("*") if nested else directory.iterdir())
        if not any(part.startswith(".") for part in path.parts[depth:]) and path.is_file()
    )


def select_images(files: list[Path]) -> list[Path]:
    """Return the image files among `files`, and print how many others were skipped."""
    images = list(filter(_is_image_file, files))
    if skipped := sorted(set(files).difference(images)):
        message = f"Skipped {len(skipped):,} files that are not images, such as {skipped[0]}."
        print(escape_controls(message), file=sys.stderr)
    return images


def identify_image(source: ImageSource) -> ImageIdentity:
    """Hash an image's content, and find which conversions decoding applies to it."""
    content_hash = None
    with suppress(Exception):  # Decoding fails too, and reports the cause.
        if isinstance(source, Image.Image):
            with _LOAD_LOCK:  # Threads may share an image whose pixels are not loaded yet.
                source.load()
            layout = (source.mode, source.size, source.getpalette(), get_orientation(source))
            content = source.tobytes() + repr((layout, source.info.get("transparency"))).encode()
            return ImageIdentity(hashlib.sha256(content).hexdigest())
        if isinstance(source, bytes):
            content_hash, signature = hashlib.sha256(source).hexdigest(), source
        else:
            content_hash, signature = hash_and_peek_file(source)
        if not signature.startswith(JPEG_START):
            with _open_file(source) as file:
                image = _open_stream(file)
                conversions = image.has_transparency_data, has_high_bit_depth(image)
                return ImageIdentity(content_hash, *conversions)
    return ImageIdentity(content_hash)


def decode_record_image(record: Record) -> DecodedImage:
    """Decode a record's image as a viewer does, or as the original code does for DGM4 and SAMM."""
    if record.perturbation:
        decoded = decode_record_image(replace(record, perturbation=None))
        return replace(decoded, image=perturb_image(decoded.image, record.perturbation))
    if record.has_dgm4_labels:  # The boxes and the published numbers depend on this decoding.
        return decode_image(
            record.source, applies_orientation=False, background=None, allow_truncated=True
        )
    return decode_image(record.source)


def read_image_size(record: Record) -> tuple[int, int]:
    """Return the size that `decode_record_image` gives. Only the header of a JPEG file is read."""
    with suppress(Exception), Image.open(str(record.source), formats=["JPEG"]) as image:
        is_rotated = record.applies_orientation and get_orientation(image) in (5, 6, 7, 8)
        return (image.height, image.width) if is_rotated else image.size
    return decode_record_image(record).image.size


def decode_image(
    source: ImageSource,
    *,
    applies_orientation: bool = True,
    background: str | None = "white",
    allow_truncated: bool = False,
) -> DecodedImage:
    """Decode `source` to RGB, with `convert_to_rgb`'s options, or raise InputError."""
    try:
        if isinstance(source, Image.Image):
            image, truncated = _load_pixels(source), False
        else:
            image, truncated = _decode_file(source)
        if truncated and not allow_truncated:
            raise OSError(TRUNCATED)
        return DecodedImage(
            convert_to_rgb(image, applies_orientation=applies_orientation, background=background),
            truncated,
        )
    except UnidentifiedImageError:
        reason = f"it is not an image in a known format ({', '.join(FORMATS)} or HEIC)"
    except Image.DecompressionBombError:
        reason = _SIZE_LIMIT_REASON
    except Exception as error:  # Decoders raise many types on damaged files.
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    raise InputError(format_image_error(source, reason))


def format_image_error(source: ImageSource, reason: str) -> str:
    name = source if isinstance(source, str | Path) else getattr(source, "filename", "")
    return f"Cannot read the image {name or 'in memory'}: {reason.rstrip('.')}."


def _is_image_file(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    if mimetypes.guess_type(path.name)[0] is None:
        with suppress(Exception), path.open("rb") as file:
            return bool(_open_stream(file).format)
    return False


def _open_file(source: str | Path | bytes) -> _EndOfFileReader:
    return _EndOfFileReader(io.BytesIO(source) if isinstance(source, bytes) else io.FileIO(source))


def _decode_file(source: str | Path | bytes) -> tuple[Image.Image, bool]:
    """Return the loaded image, and whether it is a truncated JPEG that was completed."""
    with _open_file(source) as file:
        if not (signature := file.peek(len(PNG_START))):
            raise ValueError("the file is empty")
        try:
            image = _open_stream(file)
            file.is_exhausted = False
            _load_pixels(image)
            if file.is_exhausted and ImageFile.LOAD_TRUNCATED_IMAGES:
                raise OSError(TRUNCATED)
            get_orientation(image)  # TIFF reads its EXIF from the file, while that is open.
            return image, False
        except (OSError, ValueError, SyntaxError) as error:
            file.seek(0)
            if signature.startswith(JPEG_START) and "truncated" in str(error):
                return _load_pixels(_open_stream(io.BytesIO(file.read() + JPEG_END))), True
            if signature.startswith(PNG_START) and "truncated" not in str(error):
                return _load_pixels(_open_stream(_strip_png_metadata(file))), False
            raise


def _open_stream(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if not re.match(HEIF_START, file.read(12), re.DOTALL):
            raise
    try:
        import pillow_heif
    except ImportError:
        raise ValueError("HEIC needs a decoder: run `pip install pillow-heif`") from None
    file.seek(0)
    # Registering the plugin would change `Image.open` for the whole process.
    return pillow_heif.HeifImageFile(file)  # type: ignore[no-untyped-call]


def _load_pixels(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_IMAGE_SIDE:
        raise ValueError(_SIZE_LIMIT_REASON)
    if not all(image.size):
        raise ValueError("it has no pixels")
    try:
        image.load()
    except AssertionError:
        raise ValueError("its file was closed before its pixels were loaded") from None
    return image


def _strip_png_metadata(file: IO[bytes]) -> io.BytesIO:
    """Return the PNG with only PNG_PIXEL_CHUNKS.

    Pillow refuses a PNG whose ICC profile or text is malformed, or over 1 MB.
    """
    chunks = [file.read(len(PNG_START))]
    while header := file.read(8):
        body = file.read(int.from_bytes(header[:4]) + 4)  # The data, then its CRC.
        if header[4:] in PNG_PIXEL_CHUNKS:
            chunks.append(header + body)
    return io.BytesIO(b"".join(chunks))
