"""Against vectors recorded from the original HAMMER."""

import hashlib
import json

import numpy as np
import pytest
import torch

from hammer.captions import clean_caption, pad_captions
from hammer.checkpoint import load_hammer
from hammer.config import HammerConfig
from hammer.images import normalize_pixels, resize_image
from sgs.config import EvalConfig
from sgs.data.images import decode_record_image
from sgs.evaluation.metrics.values import compute_metrics
from sgs.evaluation.results.evaluation import Evaluation, check_inputs, infer_records
from sgs.evaluation.results.run_directory import format_result_line

pytestmark = pytest.mark.slow

TOLERANCE = 2e-5


@pytest.fixture(scope="module")
def inference(fixture_records, full_checkpoint, device):
    config = EvalConfig(val_file=fixture_records, checkpoint=full_checkpoint, device=device)
    return infer_records(*check_inputs(config))


def test_inputs_and_labels(inference, golden):
    labels = inference.labels
    for item, expected in zip(inference.items, golden["records"], strict=True):
        pixels = resize_image(decode_record_image(item.record).image, 256)
        assert hashlib.sha256(pixels).hexdigest() == expected["image"]["resized_sha256"]
        assert clean_caption(item.record.text, 50) == expected["caption"]
        assert item.caption.ids.tolist() == expected["input_ids"]
        assert item.caption.tokenizer_words.tolist() == expected["word_ids"]
        assert labels.pieces[labels.piece_rows == item.row].tolist() == expected["token_labels"]
        assert (labels.boxes[item.row] == np.float32(expected["target_box"])).all()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("binary_logits",) * 2, ("type_logits",) * 2, ("boxes", "box"), ("token_logits",) * 2],
)
def test_outputs_of_the_test_loop(inference, golden, ours, theirs):
    expected = np.concatenate([np.ravel(record[theirs]) for record in golden["records"]])
    found = getattr(inference.outputs.base, ours).ravel()
    np.testing.assert_allclose(found, expected, atol=TOLERANCE, rtol=0)


def test_metrics_and_result_line(inference, golden):
    evaluation = Evaluation.build(inference, inference.pipeline.config, None)
    metrics = compute_metrics(evaluation.row_metrics["hammer"])
    for name, expected in golden["metrics_raw"].items():
        assert metrics[name] / 100 == pytest.approx(expected, abs=1e-6), name
    line = {f"val_{name}": value for name, value in golden["metrics"].items()} | {"epoch": "best"}
    assert format_result_line(metrics, "best") == json.dumps(line)


@torch.no_grad()
def test_intermediate_features(inference, golden, full_checkpoint):
    model = load_hammer(full_checkpoint, HammerConfig())
    items, records = inference.items[:2], golden["records"][:2]
    pixels = np.stack([resize_image(decode_record_image(item.record).image, 256) for item in items])
    ids, mask = map(torch.from_numpy, pad_captions([item.caption for item in items]))
    image = model.image_encoder(normalize_pixels(torch.from_numpy(pixels)))
    text = model.text_encoder(ids, mask)
    found = {
        "image_cls": image[:, 0],
        "text_cls": text[:, 0],
        "fused_cls": model.fusion_encoder(text, mask, image)[:, 0],
        "box_feature": model.box_pooler(image, text, mask),
    }
    for name, values in found.items():
        expected = [record[name] for record in records]
        np.testing.assert_allclose(values[:, :8], expected, atol=TOLERANCE, rtol=0)


def test_fast_precision_approximates_exact(inference):
    config = inference.pipeline.config.model_copy(update={"precision": "fast", "limit": 4})
    fast, exact = infer_records(*check_inputs(config)).outputs.base, inference.outputs.base
    np.testing.assert_allclose(fast.binary_logits, exact.binary_logits[:4], atol=0.15)
    np.testing.assert_allclose(fast.boxes, exact.boxes[:4], atol=0.02)
