"""Faster CPU implementations of the most expensive layers, on torch's oneDNN operators."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from hammer.meta import use_meta_device

TYPICAL_ROW_COUNT = 1024  # Only a hint for the packed layout: any number of rows works.
MIN_INT8_WIDTH = 384  # Narrower layers lose accuracy in int8, and gain no speed.
ROTATION_BLOCK_SIZE = 64


def _has_cpu_feature(*features: str) -> bool:
    capabilities = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and any(map(capabilities.get, features))


@cache
def has_bfloat16() -> bool:
    """Return whether bfloat16 is native here. Emulated, it is slower than float32."""
    return _has_cpu_feature("avx512_bf16", "amx_bf16") and bool(
        torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@cache
def has_int8() -> bool:
    """Return whether int8 products are correct here, testing those that saturate first."""
    if not _has_cpu_feature("avx2"):
        return False
    weight = torch.tensor([[1.0, 1, 1, 1], [1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0]]).repeat(16, 16)
    with use_meta_device():
        linear = nn.Linear(64, 64, bias=False)
    linear.weight = nn.Parameter(weight, requires_grad=False)
    sums = Int8Linear(linear, torch.float32, Quantizer())(torch.ones(64, 64))
    return torch.allclose(sums, weight.sum(1), rtol=1 / 64)


class PackedLinear(nn.Module):
    """A linear layer with its weight laid out once, in the order that oneDNN reads it."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        weight = weight.detach().to(dtype)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROW_COUNT)
        self.bias = None if bias is None else bias.detach().to(dtype, copy=True)

    def forward(self, x: Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


class Quantizer:
    """Quantizes tokens to uint8, with a scale for each.

    Per-token scales need no calibration data, isolate outlier tokens, and make a row's result
    independent of its batch. Sibling layers share a quantizer, which caches its last result, since
    the query, key and value layers read the same tensor.
    """

    def __init__(self) -> None:
        self._last: tuple[weakref.ref[Tensor], Tensor, Tensor] | None = None

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return levels (T, D) around 128, and each token's step (T, 1)."""
        last = self._last
        if last is not None and last[0]() is x:
            return last[1:]
        rows = x.reshape(-1, x.shape[-1]).float()
        peak = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
        step = (peak / 126.5).clamp_min_(1e-12).to(x.dtype)  # Half a level spare for rounding.
        # Floats from 2**23 up are integers, so the sum's low byte is the rounded level.
        offset = torch.full((x.shape[-1],), 2.0**23 + 128)
        scratch = None if x.dtype == torch.float32 else rows  # `float` copies other dtypes.
        sums = torch.addcmul(offset, rows, 1 / step.float(), out=scratch)
        levels = sums.view(torch.int32).to(torch.uint8)
        self._last = weakref.ref(x, self._clear_cache), levels, step
        return levels, step

    def _clear_cache(self, _: object) -> None:
        self._last = None


class Int8Linear(nn.Module):
    """A linear layer in 8 bits, with a scale for each output channel."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype, quantizer: Quantizer) -> None:
        super().__init__()
        weight = linear.weight.detach().float()
        self.quantizer, self.rotation = quantizer, None
        outputs, inputs = weight.shape
        if inputs > outputs and inputs % ROTATION_BLOCK_SIZE == 0:
            # An MLP's hidden units have outliers, which cause most of the error. Rotating them,
            # and the weights with them, spreads each over a block and leaves the product as it is.
            basis = torch.tensor(
                hadamard(ROTATION_BLOCK_SIZE) / ROTATION_BLOCK_SIZE**0.5, dtype=torch.float32
            )
            weight = (weight.view(-1, ROTATION_BLOCK_SIZE) @ basis).view(outputs, inputs)
            self.rotation = PackedLinear(basis, None, dtype)
        self.scales = _compute_channel_peaks(weight).clamp_min(1e-12) / 127
        levels = (weight / self.scales[:, None]).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(levels, [TYPICAL_ROW_COUNT, inputs])
        self.zeros = torch.zeros(outputs, dtype=torch.long)
        bias = torch.zeros(outputs) if linear.bias is None else linear.bias.detach()
        self.bias = bias.to(dtype, copy=True)

    def forward(self, x: Tensor) -> Tensor:
        if self.rotation is not None:
            x = self.rotation(x.reshape(-1, ROTATION_BLOCK_SIZE)).view(x.shape)
        levels, step = self.quantizer(x)
        output: Tensor = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 128, self.packed, self.scales, self.zeros, None,
            1.0, 0, x.dtype, "none", [], "",
        )  # fmt: skip
        torch.addcmul(self.bias, output, step, out=output)
        return output.view(*x.shape[:-1], len(self.bias))


def _compute_channel_peaks(weight: Tensor) -> Tensor:
    """Return, for each output channel, the value that must fit into 127 levels."""
    peaks = weight.abs().amax(dim=1)
    if _has_cpu_feature("avx512_vnni", "avx_vnni", "amx_int8"):
        return peaks
    # Without VNNI, each two neighbouring products are first added in 16 bits, which saturate
    # (`vpmaddubsw`). They cannot while the two weights add up to 128 at most.
    return peaks.maximum((weight[:, :-1:2] + weight[:, 1::2]).abs_().amax(dim=1))


def pack_child_linears(
    parent: nn.Module, dtype: torch.dtype | None = None, *, int8: bool = False
) -> None:
    """Replace the linear layers directly under a CPU module with ones that only run inference."""
    # In float32, oneDNN beats torch's own products only where it has AVX-512 to use.
    packed = {torch.float32: _has_cpu_feature("avx512_f"), torch.bfloat16: has_bfloat16()}
    quantizer = Quantizer()
    for name, linear in parent.named_children():
        if type(linear) is not nn.Linear:
            continue
        layer_dtype = dtype or linear.weight.dtype
        if int8 and min(linear.weight.shape) >= MIN_INT8_WIDTH:
            setattr(parent, name, Int8Linear(linear, layer_dtype, quantizer))
        elif packed.get(layer_dtype):
            setattr(parent, name, PackedLinear(linear.weight, linear.bias, layer_dtype))


class ApproximateFunctions(TorchFunctionMode):
    """Replaces two functions by faster ones, within the error of 8- and 16-bit arithmetic."""

    def __init__(self, *, int8: bool) -> None:
        super().__init__()
        # Without AMX, fused attention gains nothing from bfloat16, but oneDNN's products do.
        self.uses_unfused_attention = int8 and has_bfloat16() and not _has_cpu_feature("amx_bf16")

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.gelu:
            return func(args[0])  # The tanh form is five times as slow, and within 5e-4 of this.
        is_unmasked = (
            len(args) == 3 and kwargs.get("attn_mask") is None and not kwargs.get("is_causal")
        )
        if func is F.scaled_dot_product_attention and self.uses_unfused_attention and is_unmasked:
            return _compute_unfused_attention(args[0], args[1], args[2], kwargs.get("scale"))
        return func(*args, **kwargs)


def _compute_unfused_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None
) -> Tensor:
    scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.contiguous().mT
    return scores.softmax(dim=-1) @ value
