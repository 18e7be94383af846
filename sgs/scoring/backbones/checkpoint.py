"""Load hand-written networks from a model's published weights."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from hammer.meta import use_meta_device
from sgs.base.errors import InputError
from sgs.scoring.backbones.base import PICKLE_FILE, resolve_checkpoint_files

type NameTable = Mapping[str, str | tuple[str, ...]]
"""The published name of each dot-separated part of a tensor's name. A tuple concatenates."""


class Checkpoint:
    """A model's safetensors file, its shards or its pickle. Tensors are memory-mapped."""

    def __init__(self, model: str, published_names: NameTable) -> None:
        self._published_names = published_names
        self._paths = resolve_checkpoint_files(model)

    def read_tensors(self, names: Sequence[str]) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for path in self._paths:
            if path.name == PICKLE_FILE:
                state = torch.load(path, "cpu", weights_only=True, mmap=True)
                tensors |= {name: state[name] for name in names if name in state}
                continue
            with safe_open(path, "pt") as file:
                tensors |= {name: file.get_tensor(name) for name in {*names} & {*file.keys()}}
        return tensors

    def load_network[T: nn.Module](self, build_network: Callable[[], T], prefix: str = "") -> T:
        """Return a frozen float32 network with the published tensors under `prefix`."""
        with use_meta_device():
            network = build_network()
        state = {}
        # A mapping stays resident until its last tensor is replaced, so each layer has its own.
        for _, layer in groupby(network.state_dict(), lambda name: name.split(".")[:2]):
            sources = {name: self._list_published_names(prefix, name) for name in layer}
            tensors = self.read_tensors(list(chain(*sources.values())))
            for name, keys in sources.items():
                parts = [tensors[key].float() for key in keys]
                state[name] = torch.cat(parts) if len(parts) > 1 else parts[0]
        network.load_state_dict(state, assign=True)
        return network.eval().requires_grad_(False)

    def _list_published_names(self, prefix: str, name: str) -> list[str]:
        names = [prefix]
        for part in name.split("."):
            published = self._published_names.get(part, part)
            options = (published,) if isinstance(published, str) else published
            names = [f"{start}.{option}" for start in names for option in options]
        # A published name that starts with "/" lies outside `prefix`.
        return [name.rpartition("/")[2].removeprefix(".") for name in names]


@contextmanager
def convert_weight_errors(model: str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, UnpicklingError, RuntimeError, KeyError) as error:
        raise InputError(
            f"The weights of {model} are damaged, or do not match its config.json: "
            f"{' '.join(str(error).split())[:200]}"
        ) from error
