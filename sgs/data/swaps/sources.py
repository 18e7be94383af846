"""List the source photos of scene swaps, from records, COCO annotations or a directory."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from sgs.base.errors import InputError
from sgs.config import DataConfig
from sgs.data.coco import AnnotatedImage
from sgs.data.images import decode_image, list_images
from sgs.data.masks import Mask
from sgs.data.record import PRISTINE
from sgs.data.records import read_records

MAX_SIDE = 1024


@dataclass(frozen=True)
class SwapSourceImage:
    name: str
    path: Path
    caption: str = ""
    applies_orientation: bool = True
    annotation: AnnotatedImage | None = None

    def load_image(self) -> Image.Image:
        image = self._decode_image()
        image.thumbnail((MAX_SIDE, MAX_SIDE))
        return image

    def draw_subject_mask(self) -> Mask | None:
        """Return the people's mask (H, W) at the file's size, or None if it is unannotated."""
        if self.annotation is None or self.annotation.outlines is None:
            return None
        return self.annotation.draw_people_mask(self._decode_image().size)

    def _decode_image(self) -> Image.Image:
        return decode_image(self.path, applies_orientation=self.applies_orientation).image


def read_record_sources(path: Path, images: Path | None) -> list[SwapSourceImage]:
    """Return each authentic or unlabelled photo once, with its first caption."""
    sources: dict[str, SwapSourceImage] = {}
    config = DataConfig.model_validate({"val_file": [path], "data_root": images})
    for record in read_records(config):
        if record.fake_cls in (None, PRISTINE):
            file = str(record.source)
            source = SwapSourceImage(
                record.image, Path(file), record.text, record.applies_orientation
            )
            sources.setdefault(file, source)
    if not sources:
        raise InputError(f"{path} has no authentic photos: every record is labelled fake.")
    return list(sources.values())


def convert_coco_sources(photos: list[AnnotatedImage]) -> list[SwapSourceImage]:
    return [
        SwapSourceImage(p.path.name, p.path, next(iter(p.captions), ""), False, p) for p in photos
    ]


def list_directory_sources(directory: Path) -> list[SwapSourceImage]:
    if not (paths := list_images(directory)):
        raise InputError(f"There are no images in {directory}.")
    return [SwapSourceImage(str(path.relative_to(directory)), path) for path in paths]
