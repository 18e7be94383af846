"""The images and sentences that a scene head is fitted on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sgs.base.errors import InputError
from sgs.base.files import read_text
from sgs.data.coco import AnnotatedImage, read_coco
from sgs.fusion.calibration import check_reference_count

MIN_IMAGE_COUNT = 8
RESERVED_INTERVAL = 5
"""Without news photos, one captioned photo in this many takes their place."""
BACKDROP_LABELS = ("ordinary", "surreal")


@dataclass(frozen=True)
class FittingData:
    """photos: authentic photos for the first stage, some with outlines and descriptive captions.

    news: authentic photos with their own captions, for the second stage and the calibration.
    ordinary, surreal: pictures of ordinary and of impossible scenes, usually generated.
    sentences: captions that describe no scene, such as headlines.
    """

    photos: Sequence[AnnotatedImage]
    news: Sequence[AnnotatedImage]
    ordinary: Sequence[AnnotatedImage] = ()
    surreal: Sequence[AnnotatedImage] = ()
    sentences: Sequence[str] = ()

    def validate(self, false_alarm_rate: float, *, has_base: bool) -> None:
        """Reject data that cannot give a head, before any image is encoded."""
        outlined = [photo for photo in self.photos if photo.outlines]
        if not has_base and len(outlined) < MIN_IMAGE_COUNT:
            raise InputError(
                f"Fitting needs at least {MIN_IMAGE_COUNT} photos with outlined people, and there "
                f"are {len(outlined)}. A useful head takes a thousand or more."
            )
        if not has_base and sum(bool(photo.captions) for photo in outlined) < MIN_IMAGE_COUNT:
            raise InputError("The outlined photos need captions: give COCO's with --captions.")
        if uncaptioned := [p.path for p in self.news if not "".join(p.captions[:1]).strip()]:
            raise InputError(
                f"{len(uncaptioned)} --news photos have no `captions`, such as {uncaptioned[0]}. "
                "Pass photos without captions to --authentic."
            )
        if (self.ordinary or self.surreal) and len(self.surreal) < MIN_IMAGE_COUNT:
            raise InputError(
                f"--backdrops has {len(self.surreal)} surreal pictures; expected at least "
                f"{MIN_IMAGE_COUNT}."
            )
        check_reference_count(len(self.news), false_alarm_rate)
        if len(self.news) < MIN_IMAGE_COUNT:
            raise InputError(
                f"Fitting needs at least {MIN_IMAGE_COUNT} --news photos, and there are "
                f"{len(self.news)}."
            )


def reserve_news(
    photos: Sequence[AnnotatedImage],
) -> tuple[list[AnnotatedImage], list[AnnotatedImage]]:
    """Split off captioned photos for the second stage, which the first must not be fitted on."""
    reserved = {
        i for i, photo in enumerate(photos) if photo.captions and i % RESERVED_INTERVAL == 0
    }
    kept = [photo for i, photo in enumerate(photos) if i not in reserved]
    return kept, [photos[i] for i in sorted(reserved)]


def read_backdrops(path: Path) -> tuple[list[AnnotatedImage], list[AnnotatedImage]]:
    """Return the ordinary and the surreal images of a .jsonl index, by the prefix of `label`."""
    path = path / "index.jsonl" if path.is_dir() else path
    images = read_coco(path)
    lines = [line for line in read_text(path).split("\n") if line.strip()]
    labels = [str(json.loads(line).get("label")) for line in lines if path.suffix == ".jsonl"]
    if len(labels) != len(images) or not all(x.startswith(BACKDROP_LABELS) for x in labels):
        raise InputError(
            f"{path} must be a .jsonl index in which each `label` starts with "
            f"{' or '.join(BACKDROP_LABELS)}."
        )
    ordinary, surreal = (
        [image for image, label in zip(images, labels, strict=True) if label.startswith(prefix)]
        for prefix in BACKDROP_LABELS
    )
    return ordinary, surreal
