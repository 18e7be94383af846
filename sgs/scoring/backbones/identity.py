"""Check that a model is a copy of the backbone that a head was fitted on.

A copy may be sharded, saved again by transformers, or rounded to 16 bits, so the files' hashes
cannot identify it. Each tower is identified by the first and last row of all its tensors instead.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.base.store import hash_values
from sgs.scoring.backbones.base import PICKLE_FILE, find_checkpoint_files, resolve_checkpoint_files
from sgs.scoring.backbones.towers import read_tower_options

DIGEST_LENGTH = 12

type _TensorSample = tuple[str, list[int], NDArray[np.float32]]  # Name, shape and values.


class BackboneIdentity(NamedTuple):
    """`towers` has two digests for each tower: of its weights in float16, and in bfloat16."""

    architecture: str
    towers: Mapping[str, tuple[str, str]]


KNOWN_IDENTITIES = {
    "facebook/dinov2-small": BackboneIdentity(
        "e25fa93d4478", {"vision": ("a5cee76c1652", "91bdc158a730")}
    ),
    "google/siglip-base-patch16-224": BackboneIdentity(
        "905684cce776",
        {"vision": ("39fdf63f4d39", "68b229e797be"), "text": ("1817f623583d", "5c53ca994b9e")},
    ),
    "google/siglip2-base-patch16-224": BackboneIdentity(
        "5665e5970b1a",
        {"vision": ("f85539db43d4", "546700076200"), "text": ("2ebc263392e4", "74071c0d289c")},
    ),
    "laion/CLIP-ViT-B-32-laion2B-s34B-b79K": BackboneIdentity(
        "f7fbfc95a452",
        {"vision": ("cf51b62c6850", "1b018e134cf5"), "text": ("a18f1909cd38", "aad7a80bc78c")},
    ),
}
"""The default backbones at their pinned commits, so that a copy can be checked offline."""


def check_backbone_identity(fitted_model: str, model: str) -> None:
    """Raise InputError if `model` differs from `fitted_model` in its architecture or a tower.

    Unless `fitted_model` is in KNOWN_IDENTITIES, its weights are compared only if they are on this
    machine, and its architecture only if its config.json can be read.
    """
    is_known_directory = fitted_model in KNOWN_IDENTITIES and Path(model).is_dir()
    if Path(model).resolve() == Path(fitted_model).resolve() and not is_known_directory:
        return
    expected = KNOWN_IDENTITIES.get(fitted_model) or read_backbone_identity(fitted_model)
    if expected is None:
        return
    if _hash_architecture(model) != expected.architecture:
        raise _create_mismatch_error(fitted_model, model, "another architecture or image size")
    if not expected.towers:
        return
    paths = resolve_checkpoint_files(model)
    actual = _hash_towers(model, paths)
    for tower, digests in expected.towers.items():
        if not set(digests) & set(actual.get(tower, ())):
            raise _create_mismatch_error(fitted_model, model, f"other weights in its {tower} tower")


def read_backbone_identity(model: str) -> BackboneIdentity | None:
    """Return the identity of `model`, or None if it has no config.json. Downloads no weights."""
    if hub.find_model_file(model, "config.json") is None:
        return None
    towers = _hash_towers(model, find_checkpoint_files(model, download=False))
    return BackboneIdentity(_hash_architecture(model), towers)


def _hash_architecture(model: str) -> str:
    return hash_values(*read_tower_options(model))[:DIGEST_LENGTH]


def _hash_towers(model: str, paths: Sequence[Path]) -> dict[str, tuple[str, str]]:
    try:
        samples = sorted(sample for path in paths for sample in _sample_tensors(path))
    except (SafetensorError, UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"The weights of {model} are damaged: {str(error)[:200]}") from error
    hashes = defaultdict[str, list[Any]](lambda: [hashlib.sha256(), hashlib.sha256()])
    for name, shape, values in samples:
        # The logit's scale and bias belong to neither tower, and older files have index buffers.
        if name.startswith("logit_") or name.endswith("position_ids"):
            continue
        tower = "text" if name.startswith("text_") else "vision"
        for digest, rounded in zip(hashes[tower], _round_to_16_bits(values), strict=True):
            digest.update(f"{name}{shape}".encode() + rounded.tobytes())
    return {
        tower: (float16.hexdigest()[:DIGEST_LENGTH], bfloat16.hexdigest()[:DIGEST_LENGTH])
        for tower, (float16, bfloat16) in hashes.items()
    }


def _sample_tensors(path: Path) -> Iterator[_TensorSample]:
    """Yield a sample of each tensor. torch is imported only for files that NumPy cannot read."""
    if path.name != PICKLE_FILE:
        with safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
            if all(tensor.get_dtype() != "BF16" for tensor in slices.values()):
                for name, tensor in slices.items():
                    if shape := tensor.get_shape():
                        rows = [tensor[index] for index in _select_rows(shape)]
                        yield name, shape, np.concatenate(rows).astype(np.float32)
                return
    import torch
    from safetensors.torch import load_file

    is_pickle = path.name == PICKLE_FILE
    state = torch.load(path, "cpu", weights_only=True) if is_pickle else load_file(path)
    for name, tensor in state.items():
        if shape := list(tensor.shape):
            rows = [tensor[index] for index in _select_rows(shape)]
            yield name, shape, torch.cat(rows).float().numpy()


def _select_rows(shape: Sequence[int]) -> list[slice]:
    """Return all of a vector, or the first and the last row of any other tensor."""
    row_count = shape[0]
    return [slice(row_count)] if len(shape) == 1 else [slice(1), slice(row_count - 1, row_count)]


def _round_to_16_bits(values: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return `values` in float16, and their bits in bfloat16. Ties round to even."""
    bits = values.view(np.uint32)
    return values.astype(np.float16), (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def _create_mismatch_error(fitted_model: str, model: str, difference: str) -> InputError:
    return InputError(
        f"The scene head was fitted on {fitted_model}, but {model} has {difference}. "
        "Use a copy of that model, or fit a head with `sgs fit_head`."
    )
