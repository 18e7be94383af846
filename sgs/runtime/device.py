"""The device and dtype that the networks run in."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from sgs.base.errors import InputError
from sgs.config.fields import Precision
from sgs.runtime import kernels
from sgs.runtime.memory import disable_malloc_trimming

CPU_BATCH, GPU_BATCH = 8, 256
_BACKEND_LOCK = threading.RLock()
Arithmetic = Literal["float32", "float16", "bfloat16", "int8"]


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: Precision

    @classmethod
    def select(cls, device: str = "auto", precision: Precision = "exact") -> Self:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cuda" and (count := torch.cuda.device_count()):
            device = f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % count}"
        try:
            selected = torch.device(device)
            torch.zeros(1, device=selected).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(f"Cannot use the device {device!r}: try `cpu` or `auto`.") from error
        set_thread_device(selected)
        return cls(selected, precision)

    @property
    def batch_size(self) -> int:
        return CPU_BATCH if self.device.type == "cpu" else GPU_BATCH

    @cached_property
    def reduced(self) -> Arithmetic:
        """Return the dtype of networks that need not be exact."""
        if self.device.type != "cpu":
            return "float16" if self.device.type == "cuda" else "float32"
        if self.precision == "fast" and kernels.has_int8():
            return "int8"
        return "bfloat16" if kernels.has_bfloat16() else "float32"

    def get_dtype_name(self, *, exact: bool) -> Arithmetic:
        return "float32" if exact and self.precision == "exact" else self.reduced

    def describe(self, *, exact: bool) -> str:
        return f"{self.device.type}, {self.get_dtype_name(exact=exact)}"

    def optimize(self, module: nn.Module, *, exact: bool = False) -> nn.Module:
        """Rebuild `module` in place for inference. The result takes and returns float32 tensors.

        With `exact`, it stays in float32 unless the precision is `fast`.
        """
        arithmetic = self.get_dtype_name(exact=exact)
        module = module.eval().requires_grad_(False)
        if self.device.type == "cpu":
            return _optimize_for_cpu(module, arithmetic)
        dtype = torch.float16 if arithmetic == "float16" else torch.float32
        return _CastingModule(module.to(self.device, dtype), _select_attention_backends, dtype)


def set_thread_device(device: torch.device) -> None:
    """Make `device` the calling thread's current CUDA device; do nothing for other device types.

    Every new thread starts on GPU 0, where even pinning memory would create a CUDA context.
    """
    if device.type == "cuda":
        torch.cuda.set_device(device)


@contextmanager
def enforce_ieee_float32() -> Iterator[None]:
    """Override the caller's TF32, bfloat16 and autocast settings, and restore them afterwards.

    The backend settings are process-wide, so one thread at a time runs the block.
    """
    backends: Any = torch.backends
    operators = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    operators += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    with _BACKEND_LOCK, ExitStack() as stack:
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        for operator in operators:
            stack.callback(_restore_precision, operator, operator.fp32_precision)
            operator.fp32_precision = "ieee"
        # torch's legacy flags must agree with the operators' settings, or reading them raises, as
        # `torch.backends.cudnn.flags` does. Their setters overwrite the operators' settings.
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        stack.callback(setattr, backends.cudnn, "allow_tf32", _read_legacy_cudnn_flag())
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        backends.cudnn.conv.fp32_precision = backends.cudnn.rnn.fp32_precision = "ieee"
        yield


def _read_legacy_cudnn_flag() -> bool:
    """Return `cudnn.allow_tf32` while cuDNN's operators are set to "ieee"."""
    try:
        return torch.backends.cudnn.allow_tf32
    except RuntimeError:  # The flag disagrees with the operators.
        return True


def _restore_precision(operator: Any, precision: str) -> None:
    # The getter returns inherited values too. "none" makes an operator inherit again.
    operator.fp32_precision = "none"
    if operator.fp32_precision != precision:
        operator.fp32_precision = precision


def _select_attention_backends() -> AbstractContextManager[None]:
    # cuDNN would plan its attention anew for every caption length.
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(backends)


def _optimize_for_cpu(module: nn.Module, arithmetic: Arithmetic) -> nn.Module:
    dtype = torch.bfloat16 if arithmetic != "float32" and kernels.has_bfloat16() else torch.float32
    disable_malloc_trimming()
    # Copying the parameters that are not packed releases a memory-mapped file, part by part.
    for part in module.modules():  # Lazy, so it visits a packed layer and not its original.
        kernels.pack_child_linears(part, dtype, int8=arithmetic == "int8")
        for parameter in part.parameters(recurse=False):
            parameter.data = parameter.data.to(dtype, copy=True)
    if arithmetic == "float32":
        return _CastingModule(module, nullcontext)
    context = partial(kernels.ApproximateFunctions, int8=arithmetic == "int8")
    return _CastingModule(module.to(dtype), context, dtype)


class _CastingModule(nn.Module):
    def __init__(
        self,
        module: nn.Module,
        context: Callable[[], AbstractContextManager[Any]],
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.module, self.context, self.dtype = module, context, dtype

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        with self.context():
            outputs = self.module(
                *(x.to(self.dtype) if x.is_floating_point() else x for x in inputs)
            )
        return outputs.float() if isinstance(outputs, Tensor) else tuple(x.float() for x in outputs)
