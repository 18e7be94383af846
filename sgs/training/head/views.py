"""Encode each image unchanged, split into subject and scene, and with its subject in other scenes.

Subjects, scenes and seams all occur in both classes, so that none of them alone separates the
classes. Composites stay within a fold: a model fitted on the other folds has seen neither half.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple, Self, SupportsInt

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from sgs.base.errors import InputError
from sgs.data.coco import AnnotatedImage
from sgs.data.masks import Mask, resize_mask
from sgs.data.swaps.compositing import erase_region, move_subject, paste_subject
from sgs.scoring.head.regions import RegionEncoder, Regions
from sgs.training.head.common import degrade_image, encode_images, load_image, map_in_threads

FOLD_COUNT = 4
SUBJECT_AREA_RANGE = (0.025, 0.75)
MAX_ERASED_AREA = 0.35
MOVED_AREAS = (0.03, 0.15)
UNANNOTATED_SHARE = 0.15
"""The fraction of the photos without outlines that is split with the predicted mask."""


class Kind(IntEnum):
    ORIGINAL = 0
    DEGRADED = 1  # also mirrored
    CUTOUT = 2  # the subject on grey
    ERASED = 3  # the scene without its people
    OWN = 4  # the subject pasted into its own scene, mirrored
    SIMILAR = 5  # into the most similar other scene
    SWAP = 6  # into a random scene
    MOVED_SIMILAR = 7  # as SIMILAR, but smaller and elsewhere in the frame
    MOVED_SWAP = 8  # as SWAP, but likewise
    INSERTED = 9  # as MOVED_SWAP, into a photo that keeps its own people


MOVED_KINDS = (Kind.MOVED_SIMILAR, Kind.MOVED_SWAP, Kind.INSERTED)


@dataclass(frozen=True)
class Views:
    """One row per view. `subject` and `scene` index the images that its two halves come from."""

    kind: Tensor
    subject: Tensor
    scene: Tensor
    pooled: Tensor
    means: Tensor
    area: Tensor

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def __getitem__(self, rows: Tensor) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))

    def has_kind(self, *kinds: Kind) -> Tensor:
        return torch.isin(self.kind, torch.tensor(kinds))

    @property
    def folds(self) -> Tensor:
        return self.subject % FOLD_COUNT

    @property
    def regions(self) -> Regions:
        return Regions(self.pooled, self.means, self.area)


class _ViewSpec(NamedTuple):
    kind: Kind
    subject: int
    scene: int


def encode_fold(
    encoder: RegionEncoder, photos: Sequence[AnnotatedImage], fold: int, seed: int
) -> Views:
    """Return every view of the images whose index is `fold` modulo FOLD_COUNT."""
    title = f"Fold {fold + 1} of {FOLD_COUNT}"
    compositor = _Compositor(encoder, photos, (seed, fold))
    indices = range(fold, len(photos), FOLD_COUNT)
    specs = [_ViewSpec(Kind.ORIGINAL, i, i) for i in indices]
    originals, masks = compositor.encode_views(specs, f"{title}: images")
    compositor.split_images(dict(zip(indices, masks.numpy(), strict=True)))
    if min(len(compositor.subjects), len(compositor.empty)) < 2:
        raise InputError(
            f"There are too few photos to fit on: each of {FOLD_COUNT} folds needs at least two "
            "with a sizeable person and two without. A useful head takes a thousand or more."
        )
    specs = [_ViewSpec(k, i, i) for k in (Kind.ERASED, Kind.CUTOUT) for i in compositor.subjects]
    halves, _ = compositor.encode_views(specs, f"{title}: halves")
    specs = compositor.plan_composites(originals, halves)
    composites, _ = compositor.encode_views(specs, f"{title}: composites")
    return Views.concatenate([originals, halves, composites])


class _Compositor:
    """Renders the views of one fold. Each list holds indices of images that can serve as scenes."""

    def __init__(
        self, encoder: RegionEncoder, photos: Sequence[AnnotatedImage], seed: tuple[int, int]
    ) -> None:
        self.encoder, self.photos, self.seed = encoder, photos, seed
        self.subjects: dict[int, tuple[Image.Image, Mask]] = {}
        self.erased_scenes: dict[int, Image.Image] = {}
        self.empty: list[int] = []  # No sizeable person.
        self.occupied: list[int] = []  # People who fill less than MAX_ERASED_AREA.

    def encode_views(self, specs: Sequence[_ViewSpec], title: str) -> tuple[Views, Tensor]:
        """Return the views' regions and predicted masks (N, 112, 112), on the CPU."""
        regions, masks = encode_images(self.encoder, self._render, specs, title)
        kind, subject, scene = torch.tensor(specs).T.contiguous()
        return Views(kind, subject, scene, *regions), masks

    def split_images(self, predicted: dict[int, Mask]) -> None:
        areas = map_in_threads(lambda i: self._split_image(i, predicted[i]), predicted)
        self.subjects = dict(sorted(self.subjects.items()))
        for i, area in zip(predicted, areas, strict=True):
            if area < SUBJECT_AREA_RANGE[0]:
                self.empty.append(i)
            elif area < MAX_ERASED_AREA:
                self.occupied.append(i)

    def _split_image(self, i: int, predicted: Mask) -> float:
        """Store image `i` as a subject if it qualifies, and return the area of its people."""
        photo = self.photos[i]
        is_selected = photo.outlines or (
            photo.outlines is None
            and np.random.default_rng([*self.seed, i]).random() < UNANNOTATED_SHARE
        )
        if not is_selected:
            return float(predicted.mean())
        image = load_image(photo.path)
        detected = resize_mask(predicted, image.size)
        subject = photo.draw_people_mask(image.size) if photo.outlines else detected
        people = subject | detected
        if SUBJECT_AREA_RANGE[0] < subject.mean() < SUBJECT_AREA_RANGE[1]:
            self.subjects[i], self.erased_scenes[i] = (image, subject), erase_region(image, people)
        return float(people.mean())

    def plan_composites(self, originals: Views, halves: Views) -> list[_ViewSpec]:
        rng = np.random.default_rng(self.seed)
        known = Views.concatenate([originals, halves[halves.has_kind(Kind.ERASED)]])
        embeddings = F.normalize(known.pooled[:, 2] - known.pooled[:, 2].mean(0), dim=-1)
        photo = dict(zip(originals.scene.tolist(), embeddings, strict=False))
        scene = dict(zip(known.scene.tolist(), embeddings, strict=True))

        def find_most_similar(i: int, pool: list[int]) -> int:
            similarity = torch.stack([scene[j] for j in pool]) @ (photo[i] + scene[i])
            return pool[int(similarity.argmax())]

        specs = []
        for n, i in enumerate(self.subjects):
            occupied = [j for j in self.occupied if j != i] or self.empty
            erased = [j for j in occupied if j in self.subjects] or self.empty
            similar = find_most_similar(i, self.empty)
            plan: list[tuple[Kind, SupportsInt]] = [
                (Kind.SIMILAR, similar),
                (Kind.SWAP, rng.choice(self.empty)),
                (Kind.SWAP, rng.choice(erased)),
            ]
            if n % 2:
                plan += [(Kind.OWN, i), (Kind.INSERTED, rng.choice(occupied)), (Kind.DEGRADED, i)]
            else:
                plan += [(Kind.SIMILAR, find_most_similar(i, erased))]
                plan += [(Kind.MOVED_SIMILAR, similar), (Kind.MOVED_SWAP, rng.choice(self.empty))]
            specs += [_ViewSpec(kind, i, int(j)) for kind, j in plan]
        return specs

    def _render(self, spec: _ViewSpec) -> Image.Image:
        kind, i, j = spec
        # A generator per view makes the result independent of the order of the threads.
        rng = np.random.default_rng([*self.seed, *spec])
        match kind:
            case Kind.ORIGINAL:
                return load_image(self.photos[i].path)
            case Kind.ERASED:
                return self.erased_scenes[i]
            case Kind.CUTOUT:
                return _cut_out_subject(*self.subjects[i])
            case Kind.DEGRADED:
                return degrade_image(ImageOps.mirror(self.subjects[i][0]), rng, probability=1)
        is_erased = j in self.erased_scenes and kind != Kind.INSERTED
        scene = self.erased_scenes[j] if is_erased else load_image(self.photos[j].path)
        scene = ImageOps.mirror(scene) if i == j or rng.random() < 0.5 else scene
        image, mask = self.subjects[i]
        if kind in MOVED_KINDS:
            area = np.exp(rng.uniform(*np.log(MOVED_AREAS)))
            scale = np.clip(np.sqrt(area / mask.mean()), 0.4, 1)
            image, mask = move_subject(image, mask, scale, (rng.random(), rng.uniform(0.4, 1)))
        image, _ = paste_subject(image, mask, scene, feather=rng.uniform(0, 1.5))
        return degrade_image(ImageOps.mirror(image) if rng.random() < 0.5 else image, rng)


def _cut_out_subject(image: Image.Image, mask: Mask) -> Image.Image:
    isolated, box = paste_subject(image, mask, Image.new("RGB", image.size, "grey"))
    side = max(box[2] - box[0], box[3] - box[1])
    return ImageOps.pad(isolated.crop(box), (side, side), color="grey")
