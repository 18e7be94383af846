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
CLASSES = ("orig", "face_swap", "face_attribute", "text_swap", "text_attribute")
WORDS = (
    "the a in of at on with during after president minister mayor players police crowd students "
    "speaks arrives celebrates watches opens leaves rally court stadium Washington London Tuesday "
    "March election protest festival Okonkwo Brzezinski championship news conference former"
)


def write_records(
    directory: Path, count: int, seed: int = 0, photo_count: int | None = None
) -> Path:
    """Write `count` records, each with a caption and, by default, a photo of its own."""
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
    records = [
        {
            "id": row,
            "image": images[row % len(images)],
            "text": " ".join(random.choice(WORDS.split(), random.integers(8, 28))),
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


def write_checkpoint(path: Path) -> Path:
    torch.manual_seed(0)
    torch.save({"model": export_original_weights(Hammer(HammerConfig()))}, path)
    return path
