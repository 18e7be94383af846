"""Inputs for timing: photos and captions of DGM4's sizes, and full-size random weights."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data

from cscl.config import CsclConfig
from cscl.keys import get_original_key
from cscl.model import Cscl
from hammer.checkpoint import export_original_weights, stack_original_tensors
from hammer.config import HammerConfig
from hammer.model import Hammer

SIZE = (400, 256)
QUERY_SCALE = 8
CLASSES = ("orig", "face_swap", "face_attribute", "text_swap", "text_attribute")
WORDS = (
    "the a in of at on with during after president minister mayor players police crowd students "
    "speaks arrives celebrates watches opens leaves rally court stadium Washington London Tuesday "
    "March election protest festival Okonkwo Brzezinski championship news conference former"
)


def write_records(
    directory: Path,
    count: int,
    seed: int = 0,
    photo_count: int | None = None,
    caption_count: int | None = None,
) -> Path:
    """Write `count` records. By default, no photo and no caption repeats."""
    random = np.random.default_rng(seed)
    photos = [
        Image.fromarray(pixels).convert("RGB") for pixels in (data.astronaut(), data.camera())
    ]
    margins = random.uniform(0, 40, (count, 4)) * (1, 1, -1, -1) + (0, 0, 512, 420)
    (directory / "DGM4/metadata").mkdir(parents=True)

    def save_photo(row: int) -> str:
        image = f"DGM4/{row}.jpg"
        photos[row % 2].resize(SIZE, box=tuple(margins[row])).save(directory / image, quality=90)
        return image

    with ThreadPoolExecutor() as pool:
        images = list(pool.map(save_photo, range(photo_count or count)))
    captions = [
        " ".join(random.choice(WORDS.split(), random.integers(8, 28)))
        for _ in range(caption_count or count)
    ]
    records = [
        {
            "id": row,
            "image": images[row % len(images)],
            "text": captions[row * len(captions) // count],
            "fake_cls": (kind := CLASSES[row % len(CLASSES)]),
            "fake_image_box": [130, 30, 220, 120] if "face" in kind else [],
            "fake_text_pos": [2, 3] if "text" in kind else [],
        }
        for row in range(count)
    ]
    (path := directory / "DGM4/metadata/test.json").write_text(json.dumps(records))
    return path


def write_cscl_checkpoint(path: Path) -> None:
    torch.manual_seed(0)
    torch.save({"model": stack_original_tensors(Cscl(CsclConfig()), get_original_key)}, path)


def write_checkpoint(path: Path, architecture: HammerConfig | None = None) -> Path:
    torch.manual_seed(0)
    model = Hammer(architecture or HammerConfig())
    # At its initial scale, attention is nearly uniform, and the outputs barely depend on the row.
    for name, parameter in model.named_parameters():
        if name.endswith("query.weight"):
            parameter.data *= QUERY_SCALE
    torch.save({"model": export_original_weights(model)}, path)
    return path
