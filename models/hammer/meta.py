"""Build a network with no storage, for a checkpoint to fill."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _SkipInitialization(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


@contextmanager
def use_meta_device() -> Iterator[None]:
    """Create tensors on the meta device inside the block, and skip `nn.init`.

    On the meta device, `nn.init` imports SymPy and, in torch 2.11, the compiler.
    """
    with torch.device("meta"), _SkipInitialization():
        yield
