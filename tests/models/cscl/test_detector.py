"""CSCL through the commands and the API, with tiny dimensions."""

import numpy as np
import pytest
import torch

import sgs
from sgs.base.errors import InputError
from sgs.config import EvalConfig
from sgs.evaluation.inference.run import run_inference
from sgs.evaluation.results.evaluation import check_inputs

pytestmark = pytest.mark.slow


@pytest.fixture
def run_detector(tiny_cscl, fixture_records):
    def run_detector(output_directory=None, batched=False, **keys):
        detector = {"type": "cscl", "batched": batched}
        keys = {"val_file": fixture_records, "checkpoint": tiny_cscl, "workers": 0, **keys}
        records, pipeline = check_inputs(EvalConfig(detector=detector, **keys))
        items = pipeline.create_items(records)
        return run_inference(items, pipeline, output_directory, show_progress=False).outputs.base

    return run_detector


def test_default_outputs_do_not_depend_on_the_batch(run_detector):
    alone, together = run_detector(batch_size_val=1), run_detector()
    for name in ("binary_logits", "type_logits", "boxes", "token_logits"):
        np.testing.assert_allclose(getattr(alone, name), getattr(together, name), atol=1e-4)


def test_batched_outputs_are_stored_by_batch_and_survive_resuming(run_detector, tmp_path):
    complete = run_detector(batched=True)
    partial = run_detector(tmp_path, batched=True, limit=5)
    assert not np.allclose(partial.type_logits, complete.type_logits[:5], atol=1e-4)
    run_detector(tmp_path, batched=True)
    path = max(tmp_path.glob("outputs/cscl-*/*.jsonl"))
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:4]))
    assert np.array_equal(run_detector(tmp_path, batched=True).type_logits, complete.type_logits)


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_short_and_empty_captions(tiny_cscl, photos, precision):
    detector = sgs.Detector.load(tiny_cscl, "cscl", precision=precision)
    captions = ["", "\t", "Hi", "\tA <pad> 東京 1990s — ok"]
    verdicts = detector.predict([photos["astronaut"]] * 4, captions)
    assert all(0 < verdict.hammer_score < 1 for verdict in verdicts)
    assert not {"text_swap", "text_attribute"} & set(verdicts[0].hammer_types)
    alone = detector.predict(photos["astronaut"])
    assert alone.hammer_score == pytest.approx(verdicts[0].hammer_score, abs=0.02)


def test_a_run_is_named_cscl(run_test, tiny_cscl, fixture_records, capsys):
    run = run_test(val_file=fixture_records, detector="cscl", checkpoint=tiny_cscl, limit=4)
    assert (run.status, run.metrics["detector"]) == (0, "CSCL")
    assert "CSCL" in capsys.readouterr().out


def test_the_other_detector_s_checkpoint_is_identified(tiny, tiny_cscl, photos):
    with pytest.raises(InputError, match=r"is a CSCL checkpoint.*configs/cscl\.yaml"):
        sgs.Detector.load(tiny_cscl, "hammer").predict(photos["rocket"])
    with pytest.raises(InputError, match=r"is a HAMMER checkpoint.*configs/hammer\.yaml"):
        sgs.Detector.load(tiny["checkpoint"], "cscl").predict(photos["rocket"])


def test_loading_is_strict(tiny_cscl, run_detector):
    weights = torch.load(tiny_cscl)["model"]
    del weights["bbox_head.6.bias"]
    torch.save(weights, tiny_cscl)
    with pytest.raises(InputError, match=r"partial checkpoint.*bbox_head\.6\.bias"):
        run_detector()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("image_res=224", "CSCL needs 256"),
        ("detector.bached=true", "Did you mean 'batched'"),
        ("text_encoder=bert-base-uncased", "tokenizer of roberta-base"),
    ],
)
def test_unusable_settings_are_refused(tiny_cscl, photos, override, message):
    with pytest.raises(InputError, match=message):
        sgs.Detector.load(tiny_cscl, "cscl", [override]).predict(photos["rocket"])
