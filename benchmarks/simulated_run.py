"""A made-up data set in DGM4's form, with made-up stored outputs of HAMMER and the scene head.

It exercises everything after the models at any size. Its figures say nothing about either model.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors.numpy import save_file
from skimage import data
from tokenizers import BertWordPieceTokenizer

from hammer.config import TYPES
from sgs.base.files import hash_file
from sgs.config import EvalConfig, parse_config
from sgs.data.masks import pack_mask
from sgs.detectors.base import DetectorOutput
from sgs.evaluation.inference.items import Item, create_items
from sgs.evaluation.inference.labels import get_piece_labels, normalize_target_box
from sgs.evaluation.inference.stages import ImageInfo
from sgs.evaluation.inference.stores import RunStores
from sgs.evaluation.results.evaluation import check_inputs
from sgs.fusion.calibration import Calibration
from sgs.scoring.base import Scores
from sgs.scoring.head_file import HeadInfo, format_metadata

SIZE = (400, 300)
OUTLETS = ("bbc", "guardian", "usa_today", "washington_post")
CLASSES = {"orig": 0.33, **dict.fromkeys(TYPES, 0.12), "face_swap&text_swap": 0.09}
CLASSES["scene_mismatch"] = 0.10
CUE_SHIFTS = {"fg_text": 1.0, "bg_text": 1.5, "fg_bg": 2.5, "backdrop": 0.0}
WORDS = "the a mayor opens library in after storm crowd cheers team river at minister speaks"
ROWS_PER_ID = 2.76  # As in DGM4's test split.


def simulate_run(
    directory: Path, rows: Mapping[str, int], seed: int = 0, rows_per_id: float = ROWS_PER_ID
) -> dict[str, Any]:
    """Write a split of each size in `rows`, and store its outputs under `directory / "results"`.

    Return config keys with every split in `val_file`.
    """
    random = np.random.default_rng(seed)
    (directory / "DGM4/metadata").mkdir(parents=True)
    for name in ("astronaut", "camera", "rocket", "coffee", "chelsea"):
        photo = Image.fromarray(getattr(data, name)()).convert("RGB").resize(SIZE)
        photo.save(directory / f"{name}.jpg", quality=50)
    files = [
        _write_split(directory, name, count, rows_per_id, random) for name, count in rows.items()
    ]
    # Every output is stored, so the weights are hashed but never loaded.
    (weights := directory / "weights").write_text("simulated")
    reference = {name: random.normal(size=2000) for name in CUE_SHIFTS}
    model = _write_model_files(directory / "model")
    head = directory / "scene-head.safetensors"
    save_file({}, head, format_metadata(HeadInfo(4, str(model))))
    calibration = Calibration.fit(
        reference, 0.05, dict.fromkeys(CUE_SHIFTS, 1), hash_file(head), version=2
    )
    calibration.save(directory / "calibration.json")
    keys = {
        "val_file": [str(file) for file in files],
        "checkpoint": str(weights),
        "sgs": {"head": {"weights": str(head)}},
        "text_encoder": str(model),
    }
    _store_outputs(parse_config(EvalConfig, keys), directory / "results", random)
    return keys


def _write_model_files(directory: Path) -> Path:
    """Write the tokenizers that a run on stored outputs reads, so that nothing is downloaded."""
    directory.mkdir()
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split()]
    (directory / "vocab.txt").write_text("\n".join(vocabulary))
    (directory / "config.json").write_text(json.dumps({"model_type": "siglip"}))
    tokenizer = BertWordPieceTokenizer(str(directory / "vocab.txt"))
    tokenizer.save(str(directory / "tokenizer.json"))
    return directory


def _write_split(
    directory: Path, name: str, count: int, rows_per_id: float, random: np.random.Generator
) -> Path:
    photos, records = [path.read_bytes() for path in sorted(directory.glob("*.jpg"))], []
    for row, kind in enumerate(random.choice(list(CLASSES), count, p=list(CLASSES.values()))):
        item = int(row / rows_per_id)
        where = f"origin/{OUTLETS[item % 4]}" if kind == "orig" else "manipulation/simulated"
        image = directory / f"DGM4/{where}/{name}{row}.jpg"
        image.parent.mkdir(parents=True, exist_ok=True)
        # Trailing bytes, which decoders ignore, make each file a distinct image.
        image.write_bytes(photos[row % len(photos)] + f"{name}{row}".encode())
        words = random.choice(WORDS.split(), random.integers(12, 33)).tolist()
        box = [130, 30, 220, 120] if "face" in kind else [80, 40, 280, 300]
        records.append(
            {
                "id": f"{name}{item}",
                "image": str(image.relative_to(directory)),
                "text": " ".join(words),
                "fake_cls": str(kind),
                "fake_image_box": box if "face" in kind or "scene" in kind else [],
                "fake_text_pos": [2, 3, 7] if "text" in kind else [],
            }
        )
    (path := directory / f"DGM4/metadata/{name}.json").write_text(json.dumps(records))
    return path


def _store_outputs(config: EvalConfig, output_dir: Path, random: np.random.Generator) -> None:
    records, pipeline = check_inputs(config)
    items = create_items(records, pipeline.tokenizer)
    stores = RunStores(pipeline, items, output_dir).stores
    y, x = np.mgrid[:56, :56]
    subject = pack_mask(np.hypot((x - 25) / 14, (y - 40) / 32) < 1)
    makers = (
        lambda item: ImageInfo(SIZE, truncated=False),
        lambda item: _simulate_scene_output(
            item, subject if random.random() < 0.85 else None, random
        ),
        lambda item: _simulate_detector_output(item, random),
    )
    for stage, make in zip(pipeline.stages, makers, strict=True):
        stores[stage].add_outputs({stage.get_key(item): make(item) for item in items}, "simulated")


def _simulate_scene_output(item: Item, subject: Any, random: np.random.Generator) -> Scores:
    if subject is None:
        return Scores()
    swapped = item.record.fake_cls == "scene_mismatch"
    cues = {name: random.normal(shift * swapped) for name, shift in CUE_SHIFTS.items()}
    count = len(item.record.text.split())
    details = {f"sim_{name}": -value / 10 for name, value in cues.items()}
    words = {name: random.normal(-2, size=count) for name in ("fg_text", "bg_text")}
    return Scores(cues, details, words, subject=subject)


def _simulate_detector_output(item: Item, random: np.random.Generator) -> DetectorOutput:
    kind = item.record.fake_cls or ""
    types = np.array([name in kind for name in TYPES])
    box = np.array(normalize_target_box(item.record.box if "face" in kind else (), SIZE))
    tokens = random.normal(np.where(get_piece_labels(item, 50), 1.0, -4.0), 1.6)
    return DetectorOutput(
        np.array([0.0, random.normal(2.2 if types.any() else -2.2, 2)]),
        random.normal(np.where(types, 1.5, -3.0), 1.5),
        box * random.normal(1, 0.05, 4) * (random.random() < 0.85),
        np.stack([np.zeros_like(tokens), tokens], axis=1).ravel().astype("f4"),
    )
