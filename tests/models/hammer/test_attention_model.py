import gc
import weakref
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from hammer.captions import Caption
from sgs.config import EvalConfig
from sgs.detectors.hammer import checkpoints
from sgs.detectors.hammer.detector import HammerDetector
from sgs.runtime import kernels
from sgs.runtime.device import Runtime

CAPTION = Caption(np.int32([101, 1037, 6243]), np.arange(2), np.arange(2), cut=False)


@pytest.fixture
def detector(tiny):
    return HammerDetector(EvalConfig(**tiny))


@pytest.fixture
def compare_with_new_detector(tiny, photos):
    expected = HammerDetector(EvalConfig(**tiny)).load_attention_model()(photos["camera"], CAPTION)
    assert expected.max() > 0

    def compare_maps(attention_model):
        actual = attention_model(photos["camera"], CAPTION)
        np.testing.assert_allclose(actual, expected, atol=1e-3 * expected.max())

    return compare_maps


def test_an_unpacked_network_is_not_loaded_again(
    detector, compare_with_new_detector, device, monkeypatch
):
    monkeypatch.setattr(kernels, "_has_cpu_feature", lambda *_: False)
    monkeypatch.setattr(kernels, "has_bfloat16", lambda: False)
    monkeypatch.setattr(checkpoints, "load_network", Mock(wraps=checkpoints.load_network))
    with torch.inference_mode():
        model = detector.load_model(Runtime.select(device))
    compare_with_new_detector(detector.load_attention_model())
    assert checkpoints.load_network.call_count == 1
    del model


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
def test_a_packed_network_shares_its_encoders(detector, compare_with_new_detector, monkeypatch):
    monkeypatch.setattr(kernels, "_has_cpu_feature", lambda *features: "avx512_f" in features)
    monkeypatch.setattr(kernels, "has_bfloat16", lambda: False)
    model = detector.load_model(Runtime.select("cpu"))
    network, hook = model.args[0].module, Mock(return_value=None)
    assert isinstance(network.binary_head[0], kernels.PackedLinear)
    for encoder in (network.image_encoder, network.text_encoder):
        encoder.register_forward_hook(hook)
    compare_with_new_detector(detector.load_attention_model())
    assert hook.call_count == 2


def test_the_map_is_exact_under_fast_precision(detector, compare_with_new_detector, device):
    model = detector.load_model(Runtime.select(device, "fast"))
    compare_with_new_detector(detector.load_attention_model())
    del model


def test_the_detector_does_not_keep_a_deleted_model(detector):
    network = weakref.ref(detector.load_model(Runtime.select("cpu")).args[0].module)
    gc.collect()
    assert network() is None
