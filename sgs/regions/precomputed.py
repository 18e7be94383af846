"""Masks or crops that were made earlier, by `sgs make_crops` or by any other tool."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.config.fields import UserPath
from sgs.data.crops.files import MANIFEST, ImageDirectory, create_manifest_entry, read_manifest
from sgs.data.images import decode_image
from sgs.data.masks import Mask
from sgs.data.perturbations import transform_mask
from sgs.data.record import Record
from sgs.regions.crops import Crops

MIN_BRIGHTNESS = 16  # Above JPEG's noise in black areas.


@dataclass
class Precomputed:
    """Reads a directory of `masks`, or one of `crops` with `fg/` and `bg/` in it.

    A file is named by the record's `id`, its image's `stem`, or its image's relative `path`.
    In a directory from `sgs make_crops`, the manifest maps images to files.
    """

    masks: UserPath | None = None
    crops: UserPath | None = None
    named_by: Literal["id", "stem", "path"] = "id"

    def __post_init__(self) -> None:
        if self.masks and not self.crops:
            directories, manifest = [self.masks], self.masks.absolute().parent / MANIFEST
            has_manifest = self.masks.name == "masks" and manifest.is_file()
        elif self.crops and not self.masks:
            directories, manifest = [self.crops / "fg", self.crops / "bg"], self.crops / MANIFEST
            has_manifest = manifest.is_file()
        else:
            raise InputError("The `precomputed` segmenter needs one directory: `masks` or `crops`.")
        self.directories = [
            ImageDirectory(path, nested=self.named_by == "path") for path in directories
        ]
        self.manifest = read_manifest(manifest) if has_manifest else {}
        self.names = {entry.image: name for name, entry in self.manifest.items()}
        self.sources_by_name: dict[str, str] = {}

    def find_files(self, record: Record) -> list[Path]:
        """Return the record's mask, or its two crops."""
        name = self._get_file_name(record)
        source = str(record.source)
        if (first_source := self.sources_by_name.setdefault(name, source)) != source:
            raise InputError(
                f"The precomputed file {name!r} is ambiguous: both {first_source} and {source} "
                f"have that {self.named_by}. Name the files by image path and set `named_by: path`."
            )
        try:
            return [directory.find(name) for directory in self.directories]
        except InputError as error:
            raise InputError(
                f"No precomputed file for {record.image}: {error} Files are matched by "
                f"`named_by: {self.named_by}`; a photo with no subject needs a black mask."
            ) from error

    def read_crops(self, record: Record) -> Crops | None:
        return (
            Crops(*(_decode_region(path) for path in self.find_files(record)))
            if self.crops
            else None
        )

    def read_mask(self, record: Record, image: Image) -> Mask | None:
        path = self.find_files(record)[-1]
        region_image = _decode_region(path)
        if self.crops:
            return _recover_mask(region_image, image) if region_image.size == image.size else None
        # A mask may be smaller than its photo, or square as networks give it, but not rotated.
        if region_image.size == image.size[::-1] != image.size:
            raise InputError(
                f"The mask {path} is {region_image.width}×{region_image.height}, but its photo is "
                f"{image.width}×{image.height}. Apply the photo's EXIF orientation to it."
            )
        values = _compute_brightness(region_image)
        # Label maps (0, 1, 2, ...) count every label; soft and JPEG masks are thresholded at 127.
        return transform_mask(values > (127 if values.max() > 127 else 0), record.perturbation)

    def _get_file_name(self, record: Record) -> str:
        if self.names:
            if record.image not in self.names:
                raise InputError(
                    f"{MANIFEST} of {self.masks or self.crops} does not list {record.image}. "
                    "Run `sgs make_crops` on these records."
                )
            name = self.names[record.image]
            if not self.manifest[name].matches(create_manifest_entry(record)):
                raise InputError(
                    f"The crops of {record.image} were cut from another image of that name. Run "
                    "`sgs make_crops --overwrite` on these records."
                )
            return name
        path = PurePosixPath(record.image.replace("\\", "/"))
        names = {"id": str(record.id), "stem": path.stem, "path": str(path.parent / path.stem)}
        return names[self.named_by]


def _decode_region(path: Path) -> Image:
    return decode_image(path, background="black").image


def _recover_mask(background: Image, photo: Image) -> Mask:
    """Return the black areas of a background crop that are not black in the photo."""
    from scipy import ndimage

    is_black = _compute_brightness(background) == 0
    mask: Mask = ndimage.binary_propagation(
        is_black & (_compute_brightness(photo) > MIN_BRIGHTNESS), mask=is_black
    )
    return mask


def _compute_brightness(image: Image) -> NDArray[np.uint8]:
    channel_maxima: NDArray[np.uint8] = np.maximum.reduce(
        [np.asarray(band) for band in image.split()]
    )
    return channel_maxima
