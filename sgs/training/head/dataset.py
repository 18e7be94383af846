"""The images that a scene head is fitted on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sgs.base.errors import InputError
from sgs.base.files import read_text
from sgs.data.coco import AnnotatedImage, read_coco
from sgs.fusion.calibration import check_reference_count
from sgs.scoring.head.cleaning import clean_caption

MIN_IMAGE_COUNT = 8
RESERVED_INTERVAL = 5
BACKDROP_LABELS = ("ordinary", "surreal")


@dataclass(frozen=True)
class FittingData:
    """outlined: authentic photos with outlined people and descriptive captions.

    news: for each source, authentic photos with their own captions.
    backdrops: generated images, each with whether its scene is impossible.
    generated: for each source, more generated images, which have no label.
    """

    outlined: Sequence[AnnotatedImage]
    news: Sequence[Sequence[AnnotatedImage]]
    backdrops: Sequence[tuple[AnnotatedImage, bool]]
    generated: Sequence[Sequence[AnnotatedImage]]

    def check_sufficiency(self, false_alarm_rate: float) -> None:
        """Raise InputError for data that cannot give a head, before any image is encoded."""
        if (count := sum(bool(photo.outlines) for photo in self.outlined)) < MIN_IMAGE_COUNT:
            raise InputError(
                f"Fitting needs at least {MIN_IMAGE_COUNT} photos with outlined people, and there "
                f"are {count}. A useful head takes a thousand or more."
            )
        news = [photo for index in self.news for photo in index]
        if uncaptioned := [photo.path for photo in news if not "".join(photo.captions[:1]).strip()]:
            raise InputError(
                f"{len(uncaptioned)} --news photos have no `captions`, such as {uncaptioned[0]}."
            )
        if (count := sum(bool(clean_caption(p.captions[0]).words) for p in news)) < MIN_IMAGE_COUNT:
            raise InputError(
                f"Fitting needs at least {MIN_IMAGE_COUNT} --news photos with English captions, "
                f"and there are {count}. Without --news, give COCO's captions with --captions."
            )
        if self.backdrops and (count := sum(x for _, x in self.backdrops)) < MIN_IMAGE_COUNT:
            raise InputError(
                f"--backdrops has {count} surreal pictures; expected at least {MIN_IMAGE_COUNT}."
            )
        check_reference_count(len(news) + len(self.outlined), false_alarm_rate)


def reserve_news(
    photos: Sequence[AnnotatedImage],
) -> tuple[list[AnnotatedImage], list[AnnotatedImage]]:
    """Return the remaining photos, and one captioned photo in RESERVED_INTERVAL as news."""
    reserved = {i for i, p in enumerate(photos) if p.captions and i % RESERVED_INTERVAL == 0}
    remaining = [photo for i, photo in enumerate(photos) if i not in reserved]
    return remaining, [AnnotatedImage(photos[i].path, photos[i].captions) for i in sorted(reserved)]


def read_backdrops(path: Path) -> list[tuple[AnnotatedImage, bool]]:
    """Return each image of a .jsonl index, and whether its `label` starts with "surreal"."""
    path = path / "index.jsonl" if path.is_dir() else path
    images = read_coco(path)
    lines = [line for line in read_text(path).split("\n") if line.strip()]
    labels = [str(json.loads(line).get("label")) for line in lines if path.suffix == ".jsonl"]
    if len(labels) != len(images) or not all(x.startswith(BACKDROP_LABELS) for x in labels):
        raise InputError(
            f"{path} must be a .jsonl index in which each `label` starts with "
            f"{' or '.join(BACKDROP_LABELS)}."
        )
    return [(image, x.startswith("surreal")) for image, x in zip(images, labels, strict=True)]
