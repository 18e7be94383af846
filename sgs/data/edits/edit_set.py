"""Make a data set with DGM4's four local manipulations from authentic, captioned photos."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from sgs.base.errors import InputError
from sgs.base.files import write_atomically, write_text
from sgs.base.progress import show_progress_bar
from sgs.data.coco import AnnotatedImage
from sgs.data.edits.captions import CaptionSwapper, change_sentiment
from sgs.data.edits.faces import Face, change_expression, swap_face
from sgs.data.edits.words import CaptionEdit
from sgs.data.images import decode_image
from sgs.data.record import PRISTINE
from sgs.data.swaps.compositing import Box

MIN_TRAINING_FACE_WIDTH = 14  # In pixels. Training crops zoom in on faces this small.
MIN_HELD_OUT_FACE_WIDTH = 28  # In pixels, about one patch; these photos are not cropped.
HELD_OUT_FRACTIONS = {"test": 0.22, "val": 0.12}  # Of the photos with such a face.
MIN_PHOTO_COUNT = 20
VIEW_COUNT = 4  # Of each training photo with a face.
DONOR_COUNT = 12  # A swap samples its donor from this many faces, the nearest in pose.
JPEG_QUALITY = 90

# For each image, the number of rows whose caption is true, `text_swap` and `text_attribute`.
# About half of the training rows are pristine, so that the model's own threshold is usable.
TRAINING_ROW_COUNTS = {PRISTINE: (10, 3, 1), "face_swap": (2, 1, 0), "face_attribute": (2, 0, 1)}
FACELESS_ROW_COUNTS = (10, 8, 2)
# Near DGM4's proportions, where a third is pristine and half has an edited face.
HELD_OUT_ROW_COUNTS = {PRISTINE: (5, 2, 1), "face_swap": (2, 1, 0), "face_attribute": (2, 0, 1)}


@dataclass(frozen=True)
class EditedImage:
    name: str
    image: Image.Image
    row_counts: tuple[int, int, int]
    fake_cls: str = PRISTINE
    box: Box | tuple[()] = ()


def write_local_edits(
    photos: Sequence[AnnotatedImage], directory: Path, seed: int = 0
) -> dict[str, int]:
    """Write `train.json`, `val.json`, `test.json` and `images/`; return each split's row count."""
    if directory.exists() and any(directory.iterdir()):
        raise InputError(f"{directory} is not empty. Choose another --out.")
    rng = np.random.default_rng(seed)
    splits = split_photos(photos, rng)
    counts = {}
    with show_progress_bar("Editing", sum(map(len, splits.values()))) as advance_progress:
        for split, split_members in splits.items():
            editor, rows = _SplitEditor(split_members, rng, is_training=split == "train"), []
            for index, photo in enumerate(split_members):
                for edited_image in editor.generate_images(index):
                    name = f"images/{split}/{index}-{edited_image.name}.jpg"
                    save_image(edited_image.image, directory / name)
                    rows += [
                        build_row(
                            photo.path.stem,
                            name,
                            caption,
                            [edited_image.fake_cls, fake_cls],
                            edited_image.box,
                        )
                        for fake_cls, caption in editor.generate_captions(
                            index, edited_image.row_counts
                        )
                    ]
                advance_progress(1)
            write_rows(rows, directory / f"{split}.json")
            counts[split] = len(rows)
    return counts


def split_photos(
    photos: Sequence[AnnotatedImage], rng: np.random.Generator
) -> dict[str, list[AnnotatedImage]]:
    """Split `photos` into `test`, `val` and `train`.

    Only photos with a face are held out, so that a face's presence does not leak the label.
    """
    photos = [photo for photo in photos if photo.captions and all(map(str.split, photo.captions))]
    eligible_indices = [
        i for i, photo in enumerate(photos) if find_faces(photo, MIN_HELD_OUT_FACE_WIDTH)
    ]
    if len(eligible_indices) < MIN_PHOTO_COUNT:
        raise InputError(
            f"Only {len(eligible_indices)} captioned photos have keypoints on a face "
            f"{MIN_HELD_OUT_FACE_WIDTH} pixels wide; {MIN_PHOTO_COUNT} are needed. Use COCO's "
            "person_keypoints annotations."
        )
    ends = np.cumsum(
        [round(fraction * len(eligible_indices)) for fraction in HELD_OUT_FRACTIONS.values()]
    )
    held_out = np.split(rng.permutation(eligible_indices), ends)[:-1]
    training_indices = np.setdiff1d(np.arange(len(photos)), np.concatenate(held_out))
    parts = zip([*HELD_OUT_FRACTIONS, "train"], [*held_out, training_indices], strict=True)
    return {split: [photos[i] for i in sorted(part)] for split, part in parts}


def find_faces(photo: AnnotatedImage, min_width: float) -> list[Face]:
    faces = map(Face.from_keypoints, photo.keypoints)
    return [face for face in faces if face and face.width >= min_width]


def build_row(
    identifier: str, image: str, caption: CaptionEdit, classes: Sequence[str], box: Box | tuple[()]
) -> dict[str, Any]:
    return {
        "id": identifier,
        "image": image,
        "text": caption.text,
        "fake_cls": "&".join(fake_cls for fake_cls in classes if fake_cls != PRISTINE) or PRISTINE,
        "fake_image_box": list(box),
        "fake_text_pos": caption.positions,
    }


def save_image(image: Image.Image, path: Path) -> None:
    """Save a JPEG. Every class uses one quality, so that compression does not leak the label."""
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, "JPEG", quality=JPEG_QUALITY)


def write_rows(rows: Sequence[dict[str, Any]], path: Path) -> None:
    write_text(path, "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


class _SplitEditor:
    """Edits one split's photos with faces and captions from that split alone."""

    def __init__(
        self, photos: Sequence[AnnotatedImage], rng: np.random.Generator, is_training: bool
    ) -> None:
        self.photos, self.rng, self.is_training = photos, rng, is_training
        self.swap_caption = CaptionSwapper([photo.captions for photo in photos])
        self.donors = [
            (index, face)
            for index, photo in enumerate(photos)
            for face in find_faces(photo, MIN_HELD_OUT_FACE_WIDTH)
        ]
        self.poses = np.array([face.pose for _, face in self.donors])
        self.widths = np.array([face.width for _, face in self.donors])

    def generate_images(self, index: int) -> Iterator[EditedImage]:
        full_image = self._decode_image(index)
        faces = find_faces(
            self.photos[index],
            MIN_TRAINING_FACE_WIDTH if self.is_training else MIN_HELD_OUT_FACE_WIDTH,
        )
        if not faces:
            yield EditedImage(PRISTINE, full_image, FACELESS_ROW_COUNTS)
            return
        row_counts = TRAINING_ROW_COUNTS if self.is_training else HELD_OUT_ROW_COUNTS
        for view in range(VIEW_COUNT if self.is_training else 1):
            image, face = full_image, faces[self.rng.integers(len(faces))]
            if view or face.width < MIN_HELD_OUT_FACE_WIDTH:
                image, face = self._crop_around_face(image, face)
            if view % 2:
                image, face = ImageOps.mirror(image), face.mirror_horizontally(image.width)
            yield EditedImage(f"{view}-{PRISTINE}", image, row_counts[PRISTINE])
            for fake_cls, edited in (
                ("face_swap", swap_face(image, face, *self._choose_donor(index, face))),
                ("face_attribute", change_expression(image, face, self.rng)),
            ):
                yield EditedImage(
                    f"{view}-{fake_cls}",
                    edited,
                    row_counts[fake_cls],
                    fake_cls,
                    face.compute_box(image.size),
                )

    def generate_captions(
        self, index: int, counts: tuple[int, int, int]
    ) -> Iterator[tuple[str, CaptionEdit]]:
        texts = self.rng.permutation(self.photos[index].captions).tolist()
        classes = np.repeat([PRISTINE, "text_swap", "text_attribute"], counts).tolist()
        for row, fake_cls in enumerate(classes):
            text = texts[row % len(texts)]
            if fake_cls == "text_swap":
                yield fake_cls, self.swap_caption(index, text, self.rng)
            else:
                yield (
                    fake_cls,
                    CaptionEdit(text, [])
                    if fake_cls == PRISTINE
                    else change_sentiment(text, self.rng),
                )

    def _decode_image(self, index: int) -> Image.Image:
        return decode_image(self.photos[index].path, applies_orientation=False).image

    def _crop_around_face(self, image: Image.Image, face: Face) -> tuple[Image.Image, Face]:
        """Return a random crop that contains and enlarges `face`, and the face within it."""
        size, box = np.array(image.size), np.array(face.compute_box(image.size))
        fraction = min(face.width / MIN_HELD_OUT_FACE_WIDTH, 1) * self.rng.uniform(0.55, 1)
        crop_size = np.maximum((fraction * size).astype(int), box[2:] - box[:2])
        first, last = np.maximum(box[2:] - crop_size, 0), np.minimum(box[:2], size - crop_size)
        corner = self.rng.integers(first, last + 1)
        left, top, right, bottom = map(int, (*corner, *(corner + crop_size)))
        return image.crop((left, top, right, bottom)), Face(face.points - corner)

    def _choose_donor(self, index: int, face: Face) -> tuple[Image.Image, Face]:
        # A face that has to be enlarged is blurred, so penalize smaller donors.
        cost = np.linalg.norm(self.poses - face.pose, axis=1)
        cost += 0.2 * np.log(face.width / self.widths).clip(min=0)
        candidates = [i for i in cost.argsort(kind="stable") if self.donors[i][0] != index]
        donor_index, donor = self.donors[self.rng.choice(candidates[:DONOR_COUNT])]
        return self._decode_image(donor_index), donor
