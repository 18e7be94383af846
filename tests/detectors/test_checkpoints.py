"""Finding and loading hammer-small."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from sgs.base.errors import InputError
from sgs.config import EvalConfig
from sgs.data.demo import write_demo
from sgs.detectors.hammer import checkpoints
from sgs.detectors.hammer.detector import HammerDetector
from sgs.detectors.hammer.small import SmallConfig
from sgs.runtime.device import Runtime

SMALL = EvalConfig(checkpoint="hammer-small")


def test_hammer_small_is_small_and_never_a_fallback(tiny):
    assert checkpoints.require_checkpoint(SMALL).stat().st_size < 20e6
    assert "demonstration model" in HammerDetector(SMALL).get_notes()[0]
    assert HammerDetector(EvalConfig(**tiny)).get_notes() == []
    with pytest.raises(InputError, match="needs a checkpoint"):
        checkpoints.require_checkpoint(EvalConfig())


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.slow
def test_hammer_small_grounds_the_demos_edits(run_test, tmp_path, precision):
    sample = {"path": write_demo(tmp_path), "only": ["face_attribute", "text_attribute"]}
    run = run_test(val_file=[sample], checkpoint="hammer-small", precision=precision)
    assert run.metrics["detector"] == "hammer-small"
    assert list(run.metrics["hashes"]["models"]) == ["hammer"]  # The store's name.
    assert run.status == 0
    metrics = run.metrics["hammer"]
    assert metrics["IOU_boxed"] > 50
    assert metrics["ACC_no_box"] == 100
    assert metrics["Recall_tok"] == 100


def test_invalid_small_files_are_identified(tmp_path):
    source, path = checkpoints.require_checkpoint(SMALL), tmp_path / "model.safetensors"
    config = EvalConfig(checkpoint=tmp_path)
    path.write_bytes(source.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        HammerDetector(config).load_model(Runtime.select("cpu"))
    save_file({"x": torch.zeros(1)}, path, {"format": "hammer-small/2"})
    with pytest.raises(InputError, match="another version"):
        HammerDetector(config).load_model(Runtime.select("cpu"))
    save_file(load_file(source), path, SmallConfig(width=32).metadata)
    with pytest.raises(InputError, match="do not fit"):
        HammerDetector(config).load_model(Runtime.select("cpu"))
