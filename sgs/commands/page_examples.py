"""Select the page's examples from the demo sample, by the verdicts of the loaded models."""

from collections.abc import Collection, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import orjson

from sgs.data.demo import write_demo
from sgs.data.record import PRISTINE, SCENE_MISMATCH
from sgs.detector import Detector
from sgs.report.overlay import encode_data_url
from sgs.scoring.cue_specs import CUE_SPECS

_CAPTION_CUES = [name for name, spec in CUE_SPECS.items() if spec.kind == "caption"]
_SUBJECT_CUES = [
    n for n, spec in CUE_SPECS.items() if spec.kind == "picture" and spec.needs_subject
]
EXAMPLE_CLASSES: Mapping[str, tuple[str, Collection[str | None]]] = {
    PRISTINE: ("Authentic photo and caption", [None]),
    "text_swap": ("Caption of another photo", ["text_swap", *_CAPTION_CUES]),
    SCENE_MISMATCH: ("Person pasted into a scene", _SUBJECT_CUES),
    "face_swap": ("Swapped face", ["face_swap"]),
    "face_attribute": ("Edited expression", ["face_attribute"]),
    "text_attribute": ("Edited sentiment", ["text_attribute"]),
}
"""Each class's label, and the values of `Explanation.cause` that agree with the label."""


class Example(NamedTuple):
    label: str
    text: str
    image_url: str


def select_examples(detector: Detector) -> list[Example]:
    """Return the first demo row of each class whose verdict agrees with the class's label."""
    examples = []
    with TemporaryDirectory() as directory:
        rows = orjson.loads(write_demo(Path(directory)).read_bytes())
        for fake_cls, (label, causes) in EXAMPLE_CLASSES.items():
            for row in (row for row in rows if row["fake_cls"] == fake_cls):
                content = Path(directory, row["image"]).read_bytes()
                explanation = detector.predict(content, row["text"]).explanation
                if explanation.is_flagged == (fake_cls != PRISTINE) and explanation.cause in causes:
                    image_url = encode_data_url("image/jpeg", content)
                    examples.append(Example(label, row["text"], image_url))
                    break
    return examples
