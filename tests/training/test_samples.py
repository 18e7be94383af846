import numpy as np
import pytest
import torch
from PIL import Image

from hammer.losses import IGNORED
from sgs.config import ModelConfig
from sgs.data.record import Record
from sgs.detectors.base import TokenizerSpec
from sgs.evaluation.inference.items import create_items
from sgs.training.samples import COLOUR_OPERATIONS, TrainingDataset


def build_samples(*records):
    return TrainingDataset(
        create_items(records, TokenizerSpec.from_config(ModelConfig()).build_tokenizer()),
        32,
        50,
        augment=True,
    )


@pytest.mark.slow
def test_a_horizontal_flip_also_flips_the_box():
    image = Image.new("RGB", (64, 32))
    image.paste("white", (4, 8, 20, 24))
    samples = build_samples(
        Record(0, "", image, "a man", "custom", "face_swap", (4, 8, 20, 24), ())
    )
    torch.manual_seed(0)
    batch = samples[[0] * 20]
    assert set(batch.boxes[:, 0].tolist()) == {12 / 64, 52 / 64}
    for pixels, box in zip(batch.image, batch.boxes, strict=True):
        columns = (pixels[16, :, 0] > 200).nonzero().float()
        assert abs((columns.mean() + 0.5) / 32 - box[0]) < 0.02


@pytest.mark.slow
def test_missing_annotations_are_ignored_in_the_targets():
    image = Image.new("RGB", (8, 8))
    batch = build_samples(
        Record(0, "", image, "a man", "custom", "face_swap&text_swap"),
        Record(1, "", image, "a sad man", "custom", "text_attribute", (), (1,)),
    )[[0, 1]]
    assert batch.boxes[0].isnan().all()
    assert batch.boxes[1].tolist() == [0] * 4
    assert batch.pieces.tolist() == [[IGNORED] * 3, [0, 1, 0]]
    assert batch.types.tolist() == [[True, False, True, False], [False, False, False, True]]


def test_recolouring_has_neither_of_the_originals_overflows():
    _, autocontrast, _, brightness, sharpness = COLOUR_OPERATIONS
    ramp = Image.fromarray(np.array([[50, 100, 200]], dtype=np.uint8)).convert("RGB")
    assert np.array(autocontrast(ramp))[0, :, 0].tolist() == pytest.approx([0, 85, 255], abs=1)
    assert np.array(brightness(ramp))[0, :, 0].tolist() == [68, 136, 255]
    spot = Image.new("RGB", (5, 5))
    spot.putpixel((2, 2), (255, 255, 255))
    assert sharpness(spot).getpixel((2, 2)) == (255, 255, 255)
