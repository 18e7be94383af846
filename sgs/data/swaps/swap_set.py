"""Make a DGM4-format set of scene swaps, authentic controls and false captions from photos."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from sgs.base.errors import InputError
from sgs.base.files import write_atomically, write_text
from sgs.data.edits.words import (
    LOCATION_WORD_GROUPS,
    SUBJECT_WORD_GROUPS,
    CaptionEdit,
    replace_caption,
    replace_word,
)
from sgs.data.masks import Mask, resize_mask
from sgs.data.record import PRISTINE, SCENE_MISMATCH
from sgs.data.swaps.compositing import DEGRADATIONS, erase_region, paste_subject
from sgs.data.swaps.sources import SwapSourceImage

NEUTRAL_CAPTION = "A photo of a person"
CAPTION_VARIANTS = ("subject_caption", "scene_caption", "neutral_caption")
SUBJECT_AREA_RANGE = (0.04, 0.7)
MAX_SCENE_PEOPLE_AREA = 0.02
MIN_EMPTY_SCENE_COUNT = 5

Row = dict[str, Any]


@dataclass(frozen=True)
class SegmentedSource:
    """A source photo with two masks, at any resolution, and its background's embedding."""

    source: SwapSourceImage
    subject: Mask | None
    people: Mask | None
    embedding: NDArray[np.float32]

    @property
    def has_subject(self) -> bool:
        area = 0.0 if self.subject is None else float(self.subject.mean())
        return SUBJECT_AREA_RANGE[0] < area < SUBJECT_AREA_RANGE[1]

    @property
    def is_empty(self) -> bool:
        return self.people is None or float(self.people.mean()) < MAX_SCENE_PEOPLE_AREA

    def load_scene(self) -> Image.Image:
        """Return the photo with its people erased, unless they cover a negligible area."""
        image = self.source.load_image()
        if self.people is None or self.is_empty:
            return image
        return erase_region(image, resize_mask(self.people, image.size))


class SwapSet:
    """Each subject in its own photo and in a random scene, captioned three ways, with controls.

    Scenes are `scenes` if given; otherwise the photos without people or, if there are fewer than
    MIN_EMPTY_SCENE_COUNT, all the photos, with their people erased.
    """

    def __init__(
        self, photos: Sequence[SegmentedSource], scenes: Sequence[SegmentedSource], seed: int
    ) -> None:
        self.subjects = [photo for photo in photos if photo.has_subject]
        empty_scenes = [photo for photo in photos if photo.is_empty]
        self.scenes = list(scenes) or (
            empty_scenes
            if len(empty_scenes) >= MIN_EMPTY_SCENE_COUNT
            else empty_scenes + self.subjects
        )
        if not self.subjects:
            raise InputError(
                f"None of the {len(photos):,} photos has a subject: people who fill "
                f"{SUBJECT_AREA_RANGE[0]:.0%} to {SUBJECT_AREA_RANGE[1]:.0%} of the frame."
            )
        if len(self.scenes) == 1 and self.scenes[0] is self.subjects[0]:
            raise InputError("There is no other scene to swap in: add photos, or give --scenes.")
        self.rng = np.random.default_rng(seed)
        embeddings = np.stack([scene.embedding for scene in self.scenes])
        self.mean_embedding = np.mean([photo.embedding for photo in (*photos, *scenes)], axis=0)
        self.embeddings = (embeddings - self.mean_embedding) / np.linalg.norm(
            embeddings - self.mean_embedding + 1e-9, axis=1
        )[:, None]
        self.captions = [photo.source.caption for photo in photos if photo.source.caption.strip()]

    def write(
        self, root: Path, progress: Callable[[Sequence[SegmentedSource]], Any] = iter
    ) -> dict[str, int]:
        """Write `root/DGM4`, the metadata last; return how many rows each metadata file has."""
        files: dict[str, list[Row]] = defaultdict(list)
        for subject_index, photo in enumerate(progress(self.subjects)):
            for name, row in self._generate_rows(root, subject_index, photo):
                files[name].append(row)
        files["test"] = [row for name in CAPTION_VARIANTS for row in files.get(name, ())]
        for name, rows in files.items():
            lines = ",\n".join(json.dumps(row) for row in rows)
            write_text(root / f"DGM4/metadata/{name}.json", f"[\n{lines}\n]\n")
        return {name: len(rows) for name, rows in sorted(files.items())}

    def _generate_rows(
        self, root: Path, subject_index: int, photo: SegmentedSource
    ) -> Iterator[tuple[str, Row]]:
        assert photo.subject is not None
        image, caption = photo.source.load_image(), photo.source.caption
        mask = resize_mask(photo.subject, image.size)

        def save_variant(directory: str, variant: Image.Image) -> Row:
            # Every class is encoded alike, so that compression does not leak the label.
            path = f"DGM4/{directory}/{subject_index}.jpg"
            with write_atomically(root / path) as temporary_path:
                variant.save(temporary_path, "JPEG", quality=92)
            labels = {"fake_cls": PRISTINE, "fake_image_box": [], "fake_text_pos": []}
            return {
                "id": subject_index,
                "image": path,
                "text": caption,
                **labels,
                "source": photo.source.name,
            }

        others = [i for i, scene in enumerate(self.scenes) if scene is not photo]
        others.sort(key=(self.embeddings @ (photo.embedding - self.mean_embedding)).__getitem__)
        nearest_scene = self.scenes[others[-1]]
        random_scene = self.scenes[self.rng.choice(others[:-1] or others)]

        original = save_variant("origin/photos", image)
        swapped, box = paste_subject(image, mask, random_scene.load_scene())
        swap = save_variant("manipulation/scene", swapped)
        swap |= {"fake_cls": SCENE_MISMATCH, "fake_image_box": list(box)}
        texts = (caption, caption), (caption, random_scene.source.caption), (NEUTRAL_CAPTION,) * 2
        for name, (true_text, swap_text) in zip(CAPTION_VARIANTS, texts, strict=True):
            if true_text.strip() and swap_text.strip():
                yield name, original | {"text": true_text}
                yield name, swap | {"text": swap_text}

        controls = {name: degrade(image, 0.5) for name, degrade in DEGRADATIONS.items()}
        controls["own_scene"], _ = paste_subject(image, mask, ImageOps.mirror(photo.load_scene()))
        if nearest_scene is not random_scene:
            controls["like_scene"], _ = paste_subject(image, mask, nearest_scene.load_scene())
        for name, control in controls.items():
            # The caption may name things that the nearest scene lacks, and then would be false.
            text = NEUTRAL_CAPTION if name == "like_scene" else caption
            yield f"control_{name}", save_variant(f"control/{name}", control) | {"text": text}

        for fake_cls, (text, positions) in self._generate_edits(caption):
            edit = {"text": text, "fake_cls": fake_cls, "fake_text_pos": positions}
            yield "text_edits", original | edit

    def _generate_edits(self, caption: str) -> Iterator[tuple[str, CaptionEdit]]:
        if not (stripped_caption := _strip_punctuation(caption)):
            return
        yield PRISTINE, CaptionEdit(stripped_caption, [])
        for groups in (LOCATION_WORD_GROUPS, SUBJECT_WORD_GROUPS):
            if edit := replace_word(stripped_caption, groups, self.rng):
                yield "text_attribute", edit
        others = (
            _strip_punctuation(other)
            for other in self.rng.choice(np.array(self.captions, object), 8)
        )
        if other := next((other for other in others if other and other != stripped_caption), None):
            yield "text_swap", replace_caption(other)


def _strip_punctuation(caption: str) -> str:
    """Drop punctuation, so that DGM4's word numbering and whitespace numbering agree."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("['’]", "", caption)))
