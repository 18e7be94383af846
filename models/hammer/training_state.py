"""An objective's weights under the original's keys, in both directions."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from hammer.checkpoint import resize_positions
from hammer.checkpoint_file import CheckpointError
from hammer.keys import get_original_key
from hammer.objective import Objective

ENCODERS = ("model.image_encoder.", "model.text_encoder.", "model.fusion_encoder.")


def export_original_state(objective: Objective) -> dict[str, Tensor]:
    """Return every entry that the original's `load_state_dict` expects."""
    parts: dict[str, list[Tensor]] = {}
    for _, key, _, tensor in _list_entries(objective):  # Query, key and value come in that order.
        parts.setdefault(key, []).append(tensor)
    state = {key: torch.cat(part) if len(part) > 1 else part[0] for key, part in parts.items()}
    for encoder in ("text_encoder", "text_encoder_m"):
        positions = torch.arange(objective.model.config.max_positions)
        state[f"{encoder}.bert.embeddings.position_ids"] = positions[None]
    return state


def load_original_state(
    objective: Objective, weights: Mapping[str, Tensor], path: Path
) -> list[str]:
    """Load ALBEF's or HAMMER's weights, and return the names of the parts that they lack.

    The encoders must be complete. A missing momentum encoder is copied from its online module.
    """
    entries = _list_entries(objective)
    unloaded_parts = [(name, key) for name, key, _, _ in entries if key not in weights]
    if missing := [key for name, key in unloaded_parts if name.startswith(ENCODERS)]:
        raise CheckpointError(
            f"{path} is not a complete ALBEF or HAMMER checkpoint of the config's size: "
            f"{len(missing)} of the encoders' tensors are missing, such as {missing[0]}."
        )
    for is_momentum in (False, True):
        if is_momentum:
            objective.reset_momentum_encoders()
        for name, key, projection_index, tensor in entries:
            if key not in weights or name.startswith("momentum_encoders.") != is_momentum:
                continue
            value = (
                weights[key]
                if projection_index is None
                else weights[key].chunk(3)[projection_index]
            )
            if name.endswith("pos_embed"):
                value = resize_positions(value.float(), objective.model.config)
            if value.shape == tensor.shape:
                tensor.copy_(value)
            elif name != "queues":  # Queues of another length are soon refilled.
                raise CheckpointError(
                    f"{path} is a model of another size: {key} has shape "
                    f"{list(weights[key].shape)}, which does not fit the config."
                )
    return sorted({name.split(".")[1] for name, _ in unloaded_parts if name.startswith("model.")})


def _list_entries(objective: Objective) -> list[tuple[str, str, int | None, Tensor]]:
    """List our name, the original's key, its projection index, and the live tensor."""
    entries: list[tuple[str, str, int | None, Tensor]] = []
    for name, tensor in objective.state_dict().items():
        owner, _, inner = name.partition(".")
        if name == "queues":
            entries += [(name, "image_queue", None, tensor[0])]
            entries += [(name, "text_queue", None, tensor[1])]
        elif owner == "model":
            entries.append((name, *get_original_key(inner, objective.model.config), tensor))
        elif owner == "momentum_encoders":
            key = inner if "_proj." in inner else get_original_key(inner, objective.model.config)[0]
            entries.append((name, key.replace(".", "_m.", 1), None, tensor))
        else:
            entries.append((name, "queue_ptr" if name == "queue_position" else name, None, tensor))
    return entries
