"""The augmented copies and composites of the input images that a head is fitted on.

A composite takes its subject and its scene from one fold, so a model that is fitted on the other
folds has seen neither.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from PIL import Image, ImageOps

from sgs.base.errors import InputError
from sgs.data.coco import AnnotatedImage
from sgs.data.images import decode_image
from sgs.data.masks import Mask, resize_mask
from sgs.data.swaps.compositing import Box, erase_region, move_subject, paste_subject
from sgs.training.head.augmentation import degrade_image, overlay_text, sample_aspect_crop

FOLD_COUNT = 4
SUBJECT_AREAS = (0.025, 0.7)
MAX_ERASED_AREA = 0.3
MAX_IMAGE_SIZE = 640
OVERLAY_SHARE = 0.25
MOVED_SHARE = 0.3


class ViewKind(IntEnum):
    WHOLE = 0
    MIRRORED = 1
    CLOSE_UP = 2  # News favors head-and-shoulders portraits, which COCO lacks.
    OWN_SCENE = 3  # The subject pasted into its own scene, mirrored: a seam without a mismatch.
    EMPTY_SCENE = 4  # The subject pasted into a scene without people.
    ERASED_SCENE = 5  # The subject pasted into a scene whose people are erased.


@dataclass(frozen=True, eq=False)
class SourceImage:
    """`predicted_mask` stands in for the outlines of a `photo` that has none."""

    photo: AnnotatedImage
    fold: int
    predicted_mask: Mask | None = None

    def load_image(self) -> tuple[Image.Image, Mask, Mask]:
        """Return the image, its people (H, W), and the pixels (H, W) that may show a person."""
        # Outlines are drawn on the pixels as stored.
        image = decode_image(self.photo.path, applies_orientation=self.photo.outlines is None).image
        people = self.photo.draw_people_mask(image.size)
        unknown = self.photo.draw_unknown_mask(image.size)
        if self.predicted_mask is not None:
            people = resize_mask(self.predicted_mask, image.size)
        if max(image.size) <= MAX_IMAGE_SIZE:
            return image, people, unknown
        image = ImageOps.contain(image, (MAX_IMAGE_SIZE, MAX_IMAGE_SIZE))
        return image, resize_mask(people, image.size), resize_mask(unknown, image.size)


@dataclass(frozen=True)
class View:
    """`source` supplies the subject, and `scene` the background of a composite."""

    kind: ViewKind
    source: SourceImage
    scene: SourceImage | None = None

    def create_generator(self, seed: int) -> np.random.Generator:
        """Return a generator that depends on neither the other views nor the image's directory."""
        return np.random.default_rng(
            [seed, self.kind, zlib.crc32(self.source.photo.path.read_bytes())]
        )


def assign_folds(photos: Sequence[AnnotatedImage]) -> list[SourceImage]:
    """A fold is a contiguous part of `photos`, since adjacent rows often share a source."""
    return [SourceImage(photo, i * FOLD_COUNT // len(photos)) for i, photo in enumerate(photos)]


def plan_composites(
    kind: ViewKind, subjects: Sequence[SourceImage], scenes: Sequence[SourceImage], seed: int
) -> list[View]:
    """Pair each of `subjects` with one of `scenes` from its fold, if there is any."""
    pools = [[scene for scene in scenes if scene.fold == fold] for fold in range(FOLD_COUNT)]
    views = []
    for subject in subjects:
        if pool := [scene for scene in pools[subject.fold] if scene is not subject]:
            view = View(kind, subject)
            index = view.create_generator(seed + 1).integers(len(pool))
            views.append(replace(view, scene=pool[index]))
    return views


def render_view(view: View, seed: int) -> tuple[Image.Image, Image.Image]:
    """Return the image, and an RGB target whose bands are people, overlaid text and unknown."""
    rng, photo = view.create_generator(seed), view.source.photo
    image, people, unknown = view.source.load_image()
    if view.scene is not None:
        image, people, unknown = _render_composite(view, image, people, rng)
    bands = np.stack([people, np.zeros_like(people), unknown], axis=-1)
    target = Image.fromarray(bands.astype(np.uint8) * 255)
    if view.kind == ViewKind.CLOSE_UP:
        box = _sample_close_up(target, rng)
        image, target = image.crop(box), target.crop(box)
    elif photo.outlines is None or rng.random() < 0.3:
        box = sample_aspect_crop(image.size, rng)
        image, target = image.crop(box), target.crop(box)
    if view.kind != ViewKind.WHOLE:
        image, target = ImageOps.mirror(image), ImageOps.mirror(target)
    text = " ".join(photo.captions[: rng.integers(1, 3)]).strip()
    if photo.outlines is not None and text and rng.random() < OVERLAY_SHARE:
        image, box = overlay_text(image, text, rng)
        target.paste((0, 255, 0), box)
    return degrade_image(image, rng), target


def _render_composite(
    view: View, image: Image.Image, people: Mask, rng: np.random.Generator
) -> tuple[Image.Image, Mask, Mask]:
    assert view.scene is not None
    scene, scene_people, scene_unknown = view.scene.load_image()
    unknown = Image.fromarray(scene_unknown | scene_people)
    if view.kind != ViewKind.EMPTY_SCENE:
        scene = ImageOps.mirror(erase_region(scene, scene_people))
        unknown = ImageOps.mirror(Image.fromarray(scene_unknown))
    if view.kind != ViewKind.OWN_SCENE and rng.random() < MOVED_SHARE:
        scale = np.clip(np.sqrt(rng.uniform(0.03, 0.15) / people.mean()), 0.4, 1)
        image, people = move_subject(image, people, scale, (rng.random(), rng.uniform(0.4, 1)))
    image, _ = paste_subject(image, people, scene, feather=rng.uniform(0, 1.5))
    return image, people, np.array(ImageOps.fit(unknown, image.size)) & ~people


def _sample_close_up(target: Image.Image, rng: np.random.Generator) -> Box:
    left, top, right, bottom = target.getchannel(0).getbbox() or (0, 0, *target.size)
    height = max(64, (bottom - top) * rng.uniform(0.45, 1.2))
    width = height * rng.uniform(1, 1.8)
    x = max(0, (left + right - width) / 2 + rng.uniform(-0.15, 0.15) * width)
    y = max(0, top - 0.1 * height)
    return int(x), int(y), int(min(target.width, x + width)), int(min(target.height, y + height))


def plan_outlined_views(photos: Sequence[AnnotatedImage], seed: int) -> list[View]:
    """Return the views of photos whose people are outlined, which therefore have true masks."""
    sources = assign_folds(photos)
    subjects, empty, erasable = [], [], []
    for source in sources:
        _, people, unknown = source.load_image()
        if (people | unknown).mean() < SUBJECT_AREAS[0]:
            empty.append(source)
        elif SUBJECT_AREAS[0] < people.mean() < SUBJECT_AREAS[1]:
            subjects.append(source)
            if people.mean() < MAX_ERASED_AREA and unknown.mean() < SUBJECT_AREAS[0]:
                erasable.append(source)
    if any(len({s.fold for s in sources}) < FOLD_COUNT for sources in (subjects, empty)):
        raise InputError(
            f"There are too few photos to fit on: each of {FOLD_COUNT} contiguous parts of --coco "
            "needs a photo with a sizeable person and one without. A useful head takes a thousand."
        )
    return [
        *(View(ViewKind.WHOLE, source) for source in sources),
        *(View(ViewKind.CLOSE_UP, source) for source in subjects),
        *(View(ViewKind.OWN_SCENE, source, source) for source in erasable[::2]),
        *plan_composites(ViewKind.EMPTY_SCENE, subjects, empty, seed),
        *plan_composites(ViewKind.ERASED_SCENE, subjects, erasable, seed),
    ]
