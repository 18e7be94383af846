"""Load a transformers model for inference, and prepare its inputs."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from typing import Any

import torch

from sgs.base import hub
from sgs.runtime.device import Runtime
from sgs.runtime.kernels import has_bfloat16, pack_child_linears

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 16, 64

# Packed layers have no `weight`, which some other models read.
PACKABLE_MODEL_TYPES = ("blip", "clip", "detr", "dinov2", "idefics3", "qwen2_vl", "sam", "siglip")


def get_pretrained_dtype(runtime: Runtime) -> str:
    """Return the dtype name for transformers models, which never run in int8."""
    if runtime.precision == "exact":
        return "float32"
    if runtime.device.type == "cpu":
        return "bfloat16" if has_bfloat16() else "float32"
    return runtime.reduced


def load_network(cls: Any, name: str, runtime: Runtime, dtype: torch.dtype | None = None) -> Any:
    """Return the model on the runtime's device; `dtype` defaults to `get_pretrained_dtype`."""
    dtype = dtype or getattr(torch, get_pretrained_dtype(runtime))
    network = hub.load_pretrained_model(cls, name, dtype=dtype)
    network = network.eval().requires_grad_(False).to(runtime.device)
    if runtime.device.type == "cpu" and network.config.model_type in PACKABLE_MODEL_TYPES:
        network.apply(pack_child_linears)
    return network


def move_inputs(network: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Move a processor's tensors to the network's device and floating-point type."""
    return {
        name: value.to(network.device, network.dtype if value.is_floating_point() else None)
        for name, value in inputs.items()
    }


def split_batches[T](values: Iterable[T], network: Any) -> Iterator[list[T]]:
    return map(
        list, batched(values, CPU_BATCH_SIZE if network.device.type == "cpu" else GPU_BATCH_SIZE)
    )
