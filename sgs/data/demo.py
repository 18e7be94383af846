"""Write the demo's sample data set from photos that scikit-image ships.

Public domain: `astronaut` and `hubble_deep_field` (NASA), `rocket` (SpaceX).
CC0: `camera` (Lav Varshney), `coffee` (Rachel Michetti), `chelsea` (Stefan van der Walt).
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from skimage import data

from sgs.data.coco import AnnotatedImage
from sgs.data.edits.edit_set import build_row, save_image, write_rows
from sgs.data.edits.faces import Face, change_expression, swap_face
from sgs.data.edits.words import CaptionEdit
from sgs.data.record import PRISTINE, SCENE_MISMATCH
from sgs.data.swaps.compositing import Box, paste_subject

CAPTIONS = {
    "astronaut": "A woman in an orange space suit poses for a portrait in front of a flag.",
    "camera": "A man in a dark coat looks through a camera on a tripod in a grassy field.",
    "rocket": "A rocket stands on its launch pad at dusk.",
    "coffee": "A cup of coffee and a spoon on a wooden table.",
    "chelsea": "A close-up of a tabby cat with green eyes.",
}
FALSE_CAPTIONS = {
    "astronaut": {
        "text_swap": CaptionEdit(
            "A woman rides a surfboard on a large wave.", [2, 3, 4, 5, 6, 7, 8]
        ),
        "text_attribute": CaptionEdit(
            "A furious woman in an orange space suit poses by a flag.", [1]
        ),
    },
    "camera": {
        "text_swap": CaptionEdit(
            "A man slices a pizza in a restaurant kitchen.", [2, 3, 4, 5, 6, 7, 8]
        ),
        "text_attribute": CaptionEdit(
            "A terrified man looks through a camera in a grassy field.", [1]
        ),
    },
}
SCENES = {
    "astronaut": ("coffee", "hubble_deep_field", "chelsea"),
    "camera": ("coffee", "hubble_deep_field", "rocket"),
}
# Model-labelled, in pixels.
OUTLINES = {
    "astronaut": (
        *(225, 15, 265, 24, 294, 56, 301, 95, 288, 124, 268, 138, 264, 170, 292, 197, 304, 232),
        *(335, 256, 355, 300, 362, 346, 400, 343, 450, 362, 490, 410, 511, 470, 511, 511, 30, 511),
        *(19, 420, 27, 330, 45, 275, 80, 236, 111, 209, 116, 182, 145, 156, 183, 149, 177, 128),
        *(157, 105, 153, 62, 180, 32),
    ),
    "camera": (
        *(205, 65, 238, 70, 262, 92, 271, 120, 260, 138, 325, 140, 331, 190, 322, 225, 300, 240),
        *(304, 270, 262, 311, 236, 311, 207, 292, 180, 340, 141, 385, 151, 440, 149, 511, 0, 511),
        *(0, 260, 30, 205, 68, 148, 100, 128, 128, 125, 160, 105, 178, 78),
    ),
}
FACES = {
    "astronaut": Face(np.array([[224.0, 127.0], [247.0, 103.0], [203.0, 101.0]])),
    "camera": Face(np.array([[244.0, 164.0], [249.0, 146.0], [222.0, 146.0]])),
}


class _DemoImage(NamedTuple):
    name: str
    image: Image.Image
    fake_cls: str = PRISTINE
    box: Box | tuple[()] = ()


def write_demo(directory: Path) -> Path:
    """Write pristine pairs, local edits and scene swaps; return their metadata file."""
    rows = []
    for photo_name, caption in CAPTIONS.items():
        for name, image, fake_cls, box in _generate_images(photo_name):
            save_image(image, directory / (file := f"images/{name}.jpg"))
            edits = FALSE_CAPTIONS.get(photo_name, {}) if fake_cls == PRISTINE else {}
            for text_class, edit in {PRISTINE: CaptionEdit(caption, []), **edits}.items():
                rows.append(build_row(photo_name, file, edit, [fake_cls, text_class], box))
    write_rows(rows, path := directory / "demo.json")
    return path


def _generate_images(photo_name: str) -> Iterator[_DemoImage]:
    image = _load_sample(photo_name)
    yield _DemoImage(photo_name, image)
    if photo_name not in FACES:
        return
    face = FACES[photo_name]
    if photo_name == "astronaut":
        fake_cls, edited = (
            "face_attribute",
            change_expression(image, face, np.random.default_rng(1)),
        )
    else:
        fake_cls, edited = (
            "face_swap",
            swap_face(image, face, _load_sample("astronaut"), FACES["astronaut"]),
        )
    yield _DemoImage(f"{photo_name}-{fake_cls}", edited, fake_cls, face.compute_box(image.size))
    mask = AnnotatedImage(Path(photo_name), outlines=(OUTLINES[photo_name],)).draw_people_mask(
        image.size
    )
    for scene in SCENES[photo_name]:
        # The `camera` photo is greyscale, so a colour scene would leak the label.
        backdrop = (
            _load_sample(scene).convert("L" if photo_name == "camera" else "RGB").convert("RGB")
        )
        swapped, box = paste_subject(image, mask, backdrop, feather=1.5)
        yield _DemoImage(f"{photo_name}-{scene}", swapped, SCENE_MISMATCH, box)


def _load_sample(name: str) -> Image.Image:
    return Image.fromarray(getattr(data, name)()).convert("RGB")
