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
from sgs.data.edits.words import Edit
from sgs.data.images import decode_image
from sgs.data.record import PRISTINE
from sgs.data.swaps.compositing import Box

MIN_FACE = 14  # Pixels across. Training crops zoom in on faces this small.
MIN_SCORED_FACE = 28  # In the held-out splits, which keep the whole frame: about one patch.
HELD_OUT = {"test": 0.22, "val": 0.12}  # Shares of the photos that have such a face.
MIN_PHOTOS = 20
VIEWS = 4  # Of each training photo with a face.
DONORS = 12  # A swap takes one of this many faces, the nearest in pose.
JPEG_QUALITY = 90

# For each picture, how many rows have a true caption, a swapped one and one with changed sentiment.
# About half of the training rows are pristine, so that the model's own threshold is usable.
TRAINING_ROWS = {PRISTINE: (10, 3, 1), "face_swap": (2, 1, 0), "face_attribute": (2, 0, 1)}
FACELESS_ROWS = (10, 8, 2)
# Near DGM4's proportions, where a third is pristine and half has an edited face.
SCORED_ROWS = {PRISTINE: (5, 2, 1), "face_swap": (2, 1, 0), "face_attribute": (2, 0, 1)}


@dataclass(frozen=True)
class EditedImage:
    name: str
    image: Image.Image
    rows: tuple[int, int, int]
    kind: str = PRISTINE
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
    with show_progress_bar("Editing", sum(map(len, splits.values()))) as advance:
        for split, members in splits.items():
            editor, rows = _Editor(members, rng, training=split == "train"), []
            for index, photo in enumerate(members):
                for picture in editor.generate_images(index):
                    name = f"images/{split}/{index}-{picture.name}.jpg"
                    save_image(picture.image, directory / name)
                    rows += [
                        make_row(photo.path.stem, name, caption, [picture.kind, kind], picture.box)
                        for kind, caption in editor.generate_captions(index, picture.rows)
                    ]
                advance(1)
            write_rows(rows, directory / f"{split}.json")
            counts[split] = len(rows)
    return counts


def split_photos(
    photos: Sequence[AnnotatedImage], rng: np.random.Generator
) -> dict[str, list[AnnotatedImage]]:
    """Hold out only photos with a face, so that a face's presence does not leak the label."""
    photos = [photo for photo in photos if photo.captions and all(map(str.split, photo.captions))]
    scorable = [i for i, photo in enumerate(photos) if find_faces(photo, MIN_SCORED_FACE)]
    if len(scorable) < MIN_PHOTOS:
        raise InputError(
            f"Only {len(scorable)} captioned photos have keypoints on a face {MIN_SCORED_FACE} "
            f"pixels wide; {MIN_PHOTOS} are needed. Use COCO's person_keypoints annotations."
        )
    ends = np.cumsum([round(share * len(scorable)) for share in HELD_OUT.values()])
    held_out = np.split(rng.permutation(scorable), ends)[:-1]
    rest = np.setdiff1d(np.arange(len(photos)), np.concatenate(held_out))
    parts = zip([*HELD_OUT, "train"], [*held_out, rest], strict=True)
    return {split: [photos[i] for i in sorted(part)] for split, part in parts}


def find_faces(photo: AnnotatedImage, min_width: float) -> list[Face]:
    found = map(Face.from_keypoints, photo.keypoints)
    return [face for face in found if face and face.width >= min_width]


def make_row(
    identifier: str, image: str, caption: Edit, kinds: Sequence[str], box: Box | tuple[()]
) -> dict[str, Any]:
    return {
        "id": identifier,
        "image": image,
        "text": caption.text,
        "fake_cls": "&".join(kind for kind in kinds if kind != PRISTINE) or PRISTINE,
        "fake_image_box": list(box),
        "fake_text_pos": caption.positions,
    }


def save_image(image: Image.Image, path: Path) -> None:
    """Pristine pictures go through this too, so that compression is no evidence."""
    with write_atomically(path) as partial:
        image.save(partial, "JPEG", quality=JPEG_QUALITY)


def write_rows(rows: Sequence[dict[str, Any]], path: Path) -> None:
    write_text(path, "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")


class _Editor:
    """Edits one split's photos with faces and captions from that split alone."""

    def __init__(
        self, photos: Sequence[AnnotatedImage], rng: np.random.Generator, training: bool
    ) -> None:
        self.photos, self.rng, self.training = photos, rng, training
        self.swap_caption = CaptionSwapper([photo.captions for photo in photos])
        self.donors = [
            (index, face)
            for index, photo in enumerate(photos)
            for face in find_faces(photo, MIN_SCORED_FACE)
        ]
        self.poses = np.array([face.pose for _, face in self.donors])
        self.widths = np.array([face.width for _, face in self.donors])

    def generate_images(self, index: int) -> Iterator[EditedImage]:
        whole = self._decode_image(index)
        found = find_faces(self.photos[index], MIN_FACE if self.training else MIN_SCORED_FACE)
        if not found:
            yield EditedImage(PRISTINE, whole, FACELESS_ROWS)
            return
        rows = TRAINING_ROWS if self.training else SCORED_ROWS
        for view in range(VIEWS if self.training else 1):
            image, face = whole, found[self.rng.integers(len(found))]
            if view or face.width < MIN_SCORED_FACE:
                image, face = self._crop_around_face(image, face)
            if view % 2:
                image, face = ImageOps.mirror(image), face.mirror_horizontally(image.width)
            yield EditedImage(f"{view}-{PRISTINE}", image, rows[PRISTINE])
            for kind, edited in (
                ("face_swap", swap_face(image, face, *self._choose_donor(index, face))),
                ("face_attribute", change_expression(image, face, self.rng)),
            ):
                yield EditedImage(
                    f"{view}-{kind}", edited, rows[kind], kind, face.compute_box(image.size)
                )

    def generate_captions(
        self, index: int, counts: tuple[int, int, int]
    ) -> Iterator[tuple[str, Edit]]:
        texts = self.rng.permutation(self.photos[index].captions).tolist()
        kinds = np.repeat([PRISTINE, "text_swap", "text_attribute"], counts).tolist()
        for row, kind in enumerate(kinds):
            text = texts[row % len(texts)]
            if kind == "text_swap":
                yield kind, self.swap_caption(index, text, self.rng)
            else:
                yield kind, Edit(text, []) if kind == PRISTINE else change_sentiment(text, self.rng)

    def _decode_image(self, index: int) -> Image.Image:
        return decode_image(self.photos[index].path, upright=False).image

    def _crop_around_face(self, image: Image.Image, face: Face) -> tuple[Image.Image, Face]:
        """Keep a random part that holds the face, small enough for the face to show."""
        size, box = np.array(image.size), np.array(face.compute_box(image.size))
        share = min(face.width / MIN_SCORED_FACE, 1) * self.rng.uniform(0.55, 1)
        kept = np.maximum((share * size).astype(int), box[2:] - box[:2])
        first, last = np.maximum(box[2:] - kept, 0), np.minimum(box[:2], size - kept)
        corner = self.rng.integers(first, last + 1)
        left, top, right, bottom = map(int, (*corner, *(corner + kept)))
        return image.crop((left, top, right, bottom)), Face(face.points - corner)

    def _choose_donor(self, index: int, face: Face) -> tuple[Image.Image, Face]:
        # A face that has to be enlarged is blurred, so prefer one that does not.
        cost = np.linalg.norm(self.poses - face.pose, axis=1)
        cost += 0.2 * np.log(face.width / self.widths).clip(min=0)
        others = [i for i in cost.argsort(kind="stable") if self.donors[i][0] != index]
        owner, donor = self.donors[self.rng.choice(others[:DONORS])]
        return self._decode_image(owner), donor
