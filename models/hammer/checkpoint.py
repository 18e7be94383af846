"""Load the original's checkpoints: weights-only, memory-mapped and strictly."""

import math
import pickle
import re
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hammer.checkpoint_file import CheckpointError, check_checkpoint_file
from hammer.checkpoint_keys import check_keys, check_shape
from hammer.config import HammerConfig
from hammer.keys import TRAINING_ONLY, OriginalKey, get_original_key
from hammer.mapped_tensors import release_pages_on_delete
from hammer.meta import use_meta_device
from hammer.model import Hammer


def load_hammer(path: Path, config: HammerConfig) -> Hammer:
    """Return the model in evaluation mode, its weights mapped from the file."""
    with use_meta_device():
        model = Hammer(config)
    keys = {name: get_original_key(name, config) for name in model.state_dict()}
    state = read_original_tensors(path, "HAMMER", keys, TRAINING_ONLY)
    state["image_encoder.pos_embed"] = resize_positions(state["image_encoder.pos_embed"], config)
    assign_tensors(model, state, path, keys)
    return model.eval()


def read_original_tensors(
    path: Path, model_name: str, keys: Mapping[str, OriginalKey], unused: re.Pattern[str]
) -> dict[str, Tensor]:
    """Return the tensors under our names, which `keys` maps to the checkpoint's."""
    weights = extract_model_weights(read_checkpoint(path), path)
    used_keys = {key for key, _ in keys.values()}
    check_keys(path, model_name, weights.keys(), used_keys, unused)
    if zipfile.is_zipfile(path):  # Only this format is memory-mapped.
        weights = {key: release_pages_on_delete(weights[key]) for key in used_keys}
    return {name: select_tensor(weights, key) for name, key in keys.items()}


def assign_tensors(
    model: nn.Module, state: Mapping[str, Tensor], path: Path, keys: Mapping[str, OriginalKey]
) -> None:
    for name, placeholder in model.state_dict().items():
        check_shape(path, keys[name][0], state[name].shape, placeholder.shape)
    model.load_state_dict(state, assign=True)


def select_tensor(weights: Mapping[str, Tensor], original_key: OriginalKey) -> Tensor:
    key, projection = original_key
    return (weights[key] if projection is None else weights[key].chunk(3)[projection]).float()


def export_original_weights(model: Hammer) -> dict[str, Tensor]:
    """Return the model's weights under the original's keys."""
    return stack_original_tensors(model, partial(get_original_key, config=model.config))


def stack_original_tensors(
    model: nn.Module, get_key: Callable[[str], OriginalKey]
) -> dict[str, Tensor]:
    """Invert `read_original_tensors`. `get_key` maps our names to the checkpoint's."""
    parts: dict[str, list[Tensor]] = {}
    for name, tensor in model.state_dict().items():  # Query, key and value come in that order.
        parts.setdefault(get_key(name)[0], []).append(tensor)
    return {key: torch.cat(part) if len(part) > 1 else part[0] for key, part in parts.items()}


def read_checkpoint(path: Path) -> Any:
    """Return what `torch.save` wrote, provided that it is only tensors and plain values."""
    check_checkpoint_file(path)
    zipped = zipfile.is_zipfile(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise CheckpointError(
            f"{path} is not a PyTorch checkpoint of plain weights: it is another kind of file, is "
            "damaged, or holds Python objects, which are never loaded because they can run code."
        ) from error


def extract_model_weights(checkpoint: Any, path: Path) -> dict[str, Tensor]:
    """Return the `model` entry of a checkpoint, or the checkpoint itself if it was stripped."""
    weights = checkpoint.get("model", checkpoint) if isinstance(checkpoint, Mapping) else None
    if not isinstance(weights, Mapping):
        raise CheckpointError(f"{path} is not a detector's checkpoint: it has no `model` weights.")
    return {
        str(key).removeprefix("module."): value
        for key, value in weights.items()
        if isinstance(value, Tensor)
    }


def resize_positions(positions: Tensor, config: HammerConfig) -> Tensor:
    """Resize a position embedding (1, 1 + P, D) to the config's resolution."""
    old, new = math.isqrt(positions.shape[1] - 1), config.grid_size
    if old == new:
        return positions
    grid = positions[:, 1:].unflatten(1, (old, old)).permute(0, 3, 1, 2)
    grid = F.interpolate(grid, size=(new, new), mode="bicubic", align_corners=False)
    return torch.cat([positions[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)
