"""Read authentic photos with their captions and person annotations, in COCO's formats."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from sgs.base.errors import InputError
from sgs.data.masks import Mask

Coordinates = Sequence[float]


@dataclass(frozen=True)
class AnnotatedImage:
    """One authentic photo.

    outlines: polygons (x0, y0, x1, y1, ...) of people, or None if the photo is unannotated.
    unoutlined: pixel corners of the people who have no polygon.
    keypoints: COCO's (x, y, visibility, ...) of each person with keypoint annotations.
    """

    path: Path
    captions: tuple[str, ...] = ()
    outlines: tuple[Coordinates, ...] | None = None
    unsegmented_boxes: tuple[Coordinates, ...] = ()
    keypoints: tuple[Coordinates, ...] = ()

    def draw_people_mask(self, size: tuple[int, int]) -> Mask:
        """Return the mask (H, W) of `outlines`. `size` is the photo's (width, height)."""
        canvas = Image.new("1", size)
        for polygon in self.outlines or ():
            ImageDraw.Draw(canvas).polygon(list(polygon), fill=1)
        return np.array(canvas)

    def draw_unknown_mask(self, size: tuple[int, int]) -> Mask:
        """Return the mask (H, W) of the pixels in `unsegmented_boxes` but not in `outlines`."""
        canvas = Image.new("1", size)
        for box in self.unsegmented_boxes:
            ImageDraw.Draw(canvas).rectangle(list(box), fill=1)
        unknown: Mask = np.array(canvas) & ~self.draw_people_mask(size)
        return unknown


def read_coco(
    path: Path, images: Path | None = None, captions: Path | None = None
) -> list[AnnotatedImage]:
    """Read a `.jsonl` index, or COCO's instance annotations with its caption annotations.

    Image paths start at `images`, by default the file's directory. An index row has `image` and
    `captions`, and may have `boxes` (every person) and `people` (each with `polygons`).
    """
    path = path / "index.jsonl" if path.is_dir() else path
    root = images or path.parent
    try:
        if path.suffix == ".jsonl":
            lines = path.read_bytes().splitlines()
            photos = [_parse_index_row(json.loads(line), root) for line in lines if line.strip()]
        else:
            caption_annotations = (
                json.loads(captions.read_bytes())["annotations"] if captions else []
            )
            photos = _parse_annotations(json.loads(path.read_bytes()), caption_annotations, root)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is neither COCO annotations nor a .jsonl index of photos ({error!r})."
        ) from error
    if not photos:
        raise InputError(f"{path} lists no photos.")
    missing_paths = [photo.path for photo in photos if not photo.path.is_file()]
    if missing_paths:
        raise InputError(
            f"{len(missing_paths)} of the photos in {path} are missing, such as "
            f"{missing_paths[0]}. Set their directory with --img_root."
        )
    return photos


def _parse_index_row(row: dict[str, Any], root: Path) -> AnnotatedImage:
    path, captions = root / row["image"], tuple(row.get("captions", ()))
    if "people" not in row:
        return AnnotatedImage(path, captions)
    people = [person["polygons"] for person in row["people"] if person["polygons"]]
    boxes = list(row.get("boxes", ()))
    for polygons in people:
        points = np.concatenate(polygons).reshape(-1, 2)
        corners = np.concatenate([points.min(0), points.max(0)])
        if boxes:
            boxes.pop(int(np.abs(np.array(boxes) - corners).sum(1).argmin()))
    outlines = tuple(polygon for polygons in people for polygon in polygons)
    keypoints = tuple(person["keypoints"] for person in row["people"] if person.get("keypoints"))
    return AnnotatedImage(path, captions, outlines, tuple(boxes), keypoints)


def _parse_annotations(
    data: dict[str, Any], caption_annotations: list[dict[str, Any]], root: Path
) -> list[AnnotatedImage]:
    person_ids = {category["id"] for category in data["categories"] if category["name"] == "person"}
    captions, outlines, boxes = defaultdict(list), defaultdict(list), defaultdict(list)
    keypoints = defaultdict(list)
    for caption_annotation in caption_annotations:
        captions[caption_annotation["image_id"]].append(caption_annotation["caption"].strip())
    for annotation in data["annotations"]:
        if annotation["category_id"] not in person_ids:
            continue
        if annotation.get("keypoints"):
            keypoints[annotation["image_id"]].append(annotation["keypoints"])
        # Crowds are run-length encoded, and too coarse to use as masks.
        if isinstance(polygons := annotation.get("segmentation"), list) and polygons:
            outlines[annotation["image_id"]].extend(polygons)
        else:
            x, y, width, height = annotation["bbox"]
            boxes[annotation["image_id"]].append((x, y, x + width, y + height))
    return [
        AnnotatedImage(
            root / image["file_name"],
            tuple(captions[image["id"]]),
            tuple(outlines[image["id"]]),
            tuple(boxes[image["id"]]),
            tuple(keypoints[image["id"]]),
        )
        for image in data["images"]
    ]
