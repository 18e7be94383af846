"""Copies between the host and a device that do not wait for the device's queued kernels."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def copy_to_device(data: Tensor | NDArray[Any] | Sequence[float], device: torch.device) -> Tensor:
    tensor = torch.as_tensor(data)
    if device.type != "cuda" or tensor.is_cuda:
        return tensor.to(device)
    # A copy from pageable memory may synchronize the stream, even with `non_blocking`.
    return tensor.pin_memory().to(device, non_blocking=True)


class HostCopy:
    """Queues the copy of `tensors`, which are on one device, behind the kernels that write them."""

    def __init__(self, *tensors: Tensor) -> None:
        device = tensors[0].device
        is_cuda = device.type == "cuda"
        self._copies = [tensor.to("cpu", non_blocking=is_cuda) for tensor in tensors]
        self._event = torch.cuda.current_stream(device).record_event() if is_cuda else None

    def wait_for_arrays(self) -> list[NDArray[Any]]:
        """Block until the copy is complete. Any thread may call this."""
        if self._event is not None:
            self._event.synchronize()
        # A view would keep the pinned memory for as long as the run keeps its outputs.
        return [tensor.numpy().copy() for tensor in self._copies]
