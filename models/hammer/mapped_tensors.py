"""Release the pages of a memory-mapped checkpoint tensor by tensor."""

import ctypes
import mmap
import weakref

import torch
from torch import Tensor


def release_pages_on_delete(tensor: Tensor) -> Tensor:
    """Return an alias of a file-mapped `tensor` whose pages leave memory when it is deleted.

    A mapping otherwise stays resident until its last tensor is deleted, so copying or packing the
    layers would hold the weights twice. `tensor` must be backed by a file: released pages are read
    from the file again, whereas anonymous memory would become zeros.
    """
    if (
        not (hasattr(mmap, "MADV_DONTNEED") and tensor.is_contiguous())
        or tensor.nbytes < mmap.PAGESIZE
    ):
        return tensor
    # The alias's storage owns `array`, and the finalizer keeps the mapping valid through `tensor`.
    array = tensor.detach().view(-1).view(torch.uint8).numpy()
    weakref.finalize(array, _release_pages, tensor).atexit = False
    return torch.from_numpy(array).view(tensor.dtype).view(tensor.shape)


def _release_pages(tensor: Tensor) -> None:
    """Release the whole pages of `tensor`; its first and last may be shared with other tensors."""
    start = tensor.data_ptr() + -tensor.data_ptr() % mmap.PAGESIZE
    length = (tensor.data_ptr() + tensor.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
