"""Against vectors recorded from the original CSCL."""

import json
import runpy

import numpy as np
import pytest
import torch

import cscl.checkpoint
from cscl.config import CsclConfig
from cscl.keys import UNUSED
from cscl.model import Cscl
from sgs.config import EvalConfig
from sgs.evaluation.inference.run import run_inference
from sgs.evaluation.metrics.values import compute_metrics
from sgs.evaluation.results.evaluation import Evaluation, check_inputs

TOLERANCE = 3e-5


@pytest.fixture(scope="module")
def golden(reference):
    return json.loads((reference / "cscl/golden.json").read_text())


@pytest.fixture(scope="module")
def inferences(reference, fixture_records, device, tmp_path_factory):
    """The runs with `batched` off and on. They share one model, and its backbone's outputs."""
    weights = runpy.run_path(str(reference / "cscl/make_checkpoint.py"))["make_state_dict"](0)
    path = tmp_path_factory.mktemp("cscl") / "checkpoint.pth"
    path.write_bytes(b"The weights are in memory: writing 1.85 GB would double the test's time.")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hammer.checkpoint.read_checkpoint", lambda _: weights)
        model = cscl.checkpoint.load_cscl(path, CsclConfig(), batched=False, chunk_size=8)
        weights.clear()
        _cache_backbone_outputs(model, patch)

        def configure_model(*_, batched, chunk_size):
            model.batched, model.chunk_size = batched, chunk_size
            return model

        patch.setattr(cscl.checkpoint, "load_cscl", configure_model)
        found = {}
        for batched in (True, False):
            detector = {"type": "cscl", "batched": batched}
            keys = {"val_file": fixture_records, "checkpoint": path, "device": device}
            records, pipeline = check_inputs(EvalConfig(detector=detector, **keys))
            inference = run_inference(pipeline.create_items(records), pipeline, show_progress=False)
            pipeline.models.clear()
            found[batched] = inference
    return found


def _cache_backbone_outputs(model, patch):
    """The backbone is 80% of a pass. It masks padding, so a pair's outputs fit any batch."""
    run_backbone, features = model.run_backbone, {}

    def run_once(pixels, ids, mask, image_index):
        keys = [tuple(row[is_real].tolist()) for row, is_real in zip(ids, mask, strict=True)]
        keys = [
            (k, pixels[i].cpu().numpy().tobytes()) for k, i in zip(keys, image_index, strict=True)
        ]
        if not features.keys() >= set(keys):
            outputs = zip(*run_backbone(pixels, ids, mask, image_index), strict=True)
            features.update(zip(keys, outputs, strict=True))
        images, texts = zip(*(features[key] for key in keys), strict=True)
        return torch.stack(images), torch.stack(texts)[:, : ids.shape[1]]

    patch.setattr(model, "run_backbone", run_once)


def test_keys_match_the_original(reference, export_weights):
    lines = (reference / "cscl/state_dict.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines[1:]]
    assert all(bool(UNUSED.fullmatch(key)) == (used == "no") for key, _, _, used in rows)
    with torch.device("meta"):
        model = Cscl(CsclConfig())
    shapes = {k: str(list(v.shape)).replace(" ", "") for k, v in export_weights(model).items()}
    assert shapes == {key: shape for key, shape, _, used in rows if used == "yes"}


@pytest.mark.slow
def test_tokens_and_labels(inferences, golden):
    labels = inferences[False].labels
    for item, expected in zip(inferences[False].items, golden["records"], strict=True):
        assert item.caption.ids.tolist() == expected["input_ids"]
        assert item.caption.tokenizer_words.tolist() == expected["word_ids"]
        assert labels.pieces[labels.piece_rows == item.row].tolist() == expected["token_labels"]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.slow
def test_outputs_and_metrics(inferences, golden, batched):
    outputs = inferences[batched].outputs.base
    records = [record["batched"] if batched else record for record in golden["records"]]
    found = {
        "binary_logits": outputs.binary_logits,
        "type_logits": outputs.type_logits,
        "box": outputs.boxes,
        "token_scores": np.exp(outputs.token_logits[:, 0]),
    }
    for name, values in found.items():
        expected = np.concatenate([record[name] for record in records])
        np.testing.assert_allclose(values.ravel(), expected, atol=TOLERANCE, rtol=0, err_msg=name)
    evaluation = Evaluation.build(inferences[batched], inferences[batched].pipeline.config, None)
    metrics = compute_metrics(evaluation.row_metrics["hammer"])
    for name, expected in (golden["batched"] if batched else golden)["metrics_raw"].items():
        assert metrics[name] / 100 == pytest.approx(expected, abs=1e-6), name
