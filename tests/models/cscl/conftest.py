from functools import partial

import pytest
import torch

from cscl.config import CsclConfig
from cscl.keys import get_original_key
from cscl.model import Cscl
from hammer.checkpoint import stack_original_tensors
from sgs.detectors.cscl import CsclDetector

TINY = CsclConfig(
    image_layers=1,
    text_layers=1,
    fusion_layers=1,
    correlation_layers=1,
    width=16,
    heads=2,
    mlp_width=32,
    correlation_mlp_width=32,
)


@pytest.fixture(scope="session")
def export_weights():
    """A function that returns a model's weights under the original's keys."""
    return partial(stack_original_tensors, get_key=get_original_key)


@pytest.fixture
def tiny_cscl(tmp_path, monkeypatch, export_weights):
    """The checkpoint of a tiny CSCL with random weights, whose dimensions the adapter uses."""
    monkeypatch.setattr(CsclDetector, "architecture", TINY)
    torch.manual_seed(0)
    torch.save({"model": export_weights(Cscl(TINY))}, path := tmp_path / "cscl.pth")
    return path
