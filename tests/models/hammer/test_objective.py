"""The losses against `losses.json`, which was recorded from the original."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from hammer.checkpoint_file import CheckpointError
from hammer.config import HammerConfig
from hammer.keys import get_original_key
from hammer.losses import IGNORED, compute_box_losses, compute_token_loss
from hammer.model import Hammer
from hammer.objective import Objective, ObjectiveConfig
from hammer.training_state import export_original_state, load_original_state
from sgs.config import DataConfig, ModelConfig
from sgs.data.records import read_records
from sgs.detectors.base import TokenizerSpec
from sgs.evaluation.inference.items import create_items
from sgs.training.samples import TrainingDataset

TINY = HammerConfig(32, 16, 1, 16, 2, 32, 1, 1, vocab_size=50)
FILE = Path("start.pth")


def build_meta_objective():
    with torch.device("meta"):
        return Objective(Hammer(HammerConfig()), ObjectiveConfig(token_momentum=True))


def build_tiny_objective(seed, config=TINY, queue_size=8):
    torch.manual_seed(seed)
    return Objective(Hammer(config), ObjectiveConfig(embed_dim=4, queue_size=queue_size))


def compute_gradient_norm(objective, key):
    parts = [
        parameter.grad.flatten()
        for name, parameter in objective.model.named_parameters()
        if get_original_key(name, objective.model.config)[0] == key
    ]
    return (torch.cat(parts) if parts else objective.get_parameter(key).grad).double().norm().item()


@pytest.mark.slow
def test_losses_gradients_and_queues_match_the_original(
    reference, full_checkpoint, fixture_records
):
    expected = json.loads((reference / "losses.json").read_text())
    objective = build_meta_objective().to_empty(device="cpu").eval()
    weights = torch.load(full_checkpoint, mmap=True)["model"]
    assert load_original_state(objective, weights, full_checkpoint) == []
    records = read_records(DataConfig(val_file=[fixture_records]))
    samples = TrainingDataset(
        create_items(records, TokenizerSpec.from_config(ModelConfig()).build_tokenizer()),
        256,
        50,
        False,
    )
    batch = samples.move_to_device(samples[expected["record_indices"]], torch.device("cpu"))
    case, without_momentum = expected["cases"]
    tokens = []
    objective.model.token_head.register_forward_hook(lambda *call: tokens.append(call[-1]))
    objective.begin_step()
    losses, keys = objective(batch, expected["alpha"])
    losses = {f"loss_{name}": loss for name, loss in losses.items()}
    assert {k: v.item() for k, v in losses.items()} == pytest.approx(case["losses"], abs=2e-5)
    # The two cases differ in this loss alone, so one full-size pass serves both.
    plain = compute_token_loss(tokens[0], batch.pieces, None, expected["alpha"], 0).item()
    assert plain == pytest.approx(without_momentum["losses"]["loss_TMG"], abs=2e-5)
    sum(expected["loss_weights"][name] * loss for name, loss in losses.items()).backward()
    norms = {key: compute_gradient_norm(objective, key) for key in case["grad_norms"]}
    assert norms == pytest.approx(case["grad_norms"], rel=5e-4)
    objective.enqueue(keys)
    state, after = export_original_state(objective), case["after"]
    assert state["queue_ptr"].item() == after["queue_ptr"]
    for queue in ("image_queue", "text_queue"):
        assert state[queue][:8, 0].tolist() == pytest.approx(after[queue], abs=2e-5)
    bias = state["vision_proj_m.bias"][:8].tolist()
    assert bias == pytest.approx(after["vision_proj_m_bias"], abs=1e-7)


def test_saved_state_has_the_originals_keys_and_shapes(reference):
    manifest = runpy.run_path(str(reference / "make_checkpoint.py"))["read_manifest"]()
    assert {
        k: tuple(v.shape) for k, v in export_original_state(build_meta_objective()).items()
    } == manifest


def test_albef_fills_the_encoders_and_leaves_the_heads_new():
    source, objective = (
        build_tiny_objective(0),
        build_tiny_objective(1, replace(TINY, image_res=64), 16),
    )
    kept = ("visual_encoder", "text_encoder.bert", "text_encoder_m.bert", "vision_p", "text_p")
    albef = {
        key: value for key, value in export_original_state(source).items() if key.startswith(kept)
    }
    albef |= {"itm_head.weight": torch.ones(2, 16), "image_queue": source.queues[0]}
    fresh = load_original_state(objective, albef, FILE)
    assert fresh == ["binary_head", "box_head", "box_pooler", "token_head", "type_head"]
    state = export_original_state(objective)
    assert torch.equal(state["text_proj.weight"], albef["text_proj.weight"])
    assert state["visual_encoder_m.pos_embed"].shape == (1, 17, 16)
    online, momentum = (state[f"text_encoder{m}.classifier.0.weight"] for m in ("", "_m"))
    assert torch.equal(online, momentum)


def test_a_partial_checkpoint_is_refused():
    weights = export_original_state(build_tiny_objective(0))
    del weights["visual_encoder.norm.bias"]
    with pytest.raises(CheckpointError, match=r"visual_encoder\.norm\.bias"):
        load_original_state(build_tiny_objective(1), weights, FILE)


def test_a_state_with_legacy_keys_loads():
    state, objective = build_tiny_objective(0).state_dict(), build_tiny_objective(1)
    objective.load_state_dict(
        {k.replace("momentum_encoders", "twins"): v for k, v in state.items()}
    )
    torch.testing.assert_close(objective.state_dict(), state)


def test_queues_wrap_around_at_any_batch_size():
    objective = build_tiny_objective(0)
    keys = torch.arange(10.0)[None, :, None].expand(2, 10, 4)
    objective.enqueue(keys[:, :5])
    objective.enqueue(keys[:, 5:])
    assert objective.queues[1, 0].tolist() == [8, 9, 2, 3, 4, 5, 6, 7]
    assert objective.queue_position.item() == 2


@pytest.mark.parametrize("logit", [-10.0, -20.0, -60.0, -200.0])
def test_box_losses_stay_finite_as_the_model_learns_no_box(logit):
    logits = torch.full((1, 4), logit, requires_grad=True)
    total = sum(compute_box_losses(logits.sigmoid(), torch.zeros(1, 4), torch.tensor([True])))
    total.backward()
    assert total.isfinite()
    assert logits.grad.isfinite().all()


def test_a_batch_without_labelled_pieces_has_zero_token_loss():
    assert compute_token_loss(torch.randn(2, 3, 2), torch.full((2, 3), IGNORED), None, 0.4, 0) == 0
