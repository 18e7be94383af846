import copy

import pytest
import torch
from timm.models.vision_transformer import Block
from torch import nn

from sgs.base.errors import InputError
from sgs.runtime import kernels
from sgs.runtime.device import Runtime, enforce_ieee_float32


def compute_relative_error(actual, expected):
    return float((actual.cpu() - expected).norm() / expected.norm())


@pytest.fixture
def block():
    torch.manual_seed(0)
    return Block(512, 8, qkv_bias=True).requires_grad_(False)


@pytest.mark.parametrize(
    ("precision", "exact", "tolerance"),
    [("exact", True, 1e-6), ("exact", False, 1e-2), ("fast", True, 2e-2)],
)
def test_an_optimized_module_computes_what_torch_does(block, device, precision, exact, tolerance):
    x = torch.randn(3, 20, 512)
    module = Runtime.select(device, precision).optimize(copy.deepcopy(block), exact=exact)
    together = module(x.to(device))
    assert together.dtype == torch.float32
    assert compute_relative_error(together, block(x)) < tolerance
    assert compute_relative_error(module(x[:1].to(device)), together[:1].cpu()) < tolerance


@pytest.mark.parametrize("features", [(), ("avx2",), ("avx2", "avx512_f", "avx512_vnni")])
def test_cpus_with_fewer_features_get_a_correct_path(block, monkeypatch, features):
    real = torch.cpu.get_capabilities()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {f: real.get(f) for f in features})
    for name in ("has_bfloat16", "has_int8"):
        monkeypatch.setattr(kernels, name, getattr(kernels, name).__wrapped__)
    runtime, x = Runtime.select("cpu", "fast"), torch.randn(2, 20, 512)
    assert runtime.reduced == ("int8" if features and real.get("avx2") else "float32")
    assert compute_relative_error(runtime.optimize(copy.deepcopy(block))(x), block(x)) < 1e-2


@pytest.mark.skipif(not kernels.has_int8(), reason="this CPU has no AVX2")
def test_int8_handles_huge_tokens_outlier_units_and_zeros():
    torch.manual_seed(0)
    layer = nn.Sequential(nn.Linear(1024, 512)).requires_grad_(False)
    x = torch.randn(16, 1024)
    x[:, 3] *= 100
    x[0] *= 1000
    x[1] = 0
    expected = layer(x)
    kernels.pack_child_linears(layer, int8=True)
    actual = layer(x)
    assert max(map(compute_relative_error, actual, expected)) < 0.02


@pytest.mark.skipif(not kernels.has_int8(), reason="this CPU has no AVX2")
@pytest.mark.parametrize("shape", [(1, 512), (7, 513), (300, 768)])
def test_int8_sums_of_the_largest_values_do_not_saturate(shape):
    torch.manual_seed(0)
    layer = nn.Sequential(nn.Linear(shape[1], 768, bias=False)).requires_grad_(False)
    layer[0].weight.copy_(torch.randint(-1, 2, layer[0].weight.shape))
    x = torch.randn(shape).sign()
    expected = layer(x)
    kernels.pack_child_linears(layer, int8=True)
    assert compute_relative_error(layer(x), expected) < 0.02


def test_an_absent_device_is_refused_with_the_cause():
    with pytest.raises(InputError, match="Cannot use the device"):
        Runtime.select("cuda:99")


@pytest.mark.parametrize(
    "setting",
    [
        "pass",
        "torch.backends.cudnn.allow_tf32 = False",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
    ],
)
def test_exact_ignores_and_restores_the_caller_s_precision(block, device, setting, request):
    backends = torch.backends
    operators = [backends, backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul]

    def read_settings():
        return [operator.fp32_precision for operator in operators]

    def read_legacy_flags():
        flags = []
        for owner in (backends.cudnn, backends.cuda.matmul):
            try:
                flags.append(owner.allow_tf32)
            except RuntimeError:  # `setting` itself mixes the two APIs.
                flags.append(None)
        return flags

    def restore_settings(defaults=read_settings()):  # noqa: B008
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = True
        for operator, precision in zip(operators, defaults, strict=True):
            operator.fp32_precision = precision

    request.addfinalizer(restore_settings)
    network = nn.Sequential(nn.Conv1d(64, 64, 1), block).requires_grad_(False)
    x = torch.randn(3, 64, 512)
    expected = copy.deepcopy(network).double()(x.double()).float()
    exec(setting)
    settings, legacy_flags = read_settings(), read_legacy_flags()
    module = Runtime.select(device).optimize(network, exact=True)
    with torch.autocast(device, torch.bfloat16), enforce_ieee_float32():
        assert set(read_settings()[1:]) <= {"ieee", "none"}
        with backends.cudnn.flags(enabled=True):
            assert not backends.cuda.matmul.allow_tf32
        assert not backends.cudnn.allow_tf32
        assert compute_relative_error(module(x.to(device)), expected) < 2e-6
    assert (read_settings(), read_legacy_flags()) == (settings, legacy_flags)
