"""Check a checkpoint's keys and shapes, and identify the model that a wrong one belongs to."""

import re
from collections.abc import Sequence, Set
from pathlib import Path

from hammer.checkpoint_file import CheckpointError

MAX_KEYS_LISTED = 24
SIGNATURES = {
    "CSCL": ("img_intra_model.", "Use `--config configs/cscl.yaml`, or set `detector.type=cscl`."),
    "HAMMER": ("cls_head.", "Use `--config configs/hammer.yaml`, or set `detector.type=hammer`."),
}
"""For each model, a key prefix that the other does not have, and how to run it."""


def check_keys(
    path: Path, model_name: str, found: Set[str], required: Set[str], unused: re.Pattern[str]
) -> None:
    """Raise CheckpointError unless `found` is `required`, plus any keys that match `unused`."""
    missing = sorted(required - found)
    unexpected = sorted(key for key in found - required if not unused.fullmatch(key))
    if not missing and not unexpected:
        return
    matches = [name for name, (prefix, _) in SIGNATURES.items() if _has_prefix(found, prefix)]
    if matches and model_name not in matches:
        raise CheckpointError(
            f"{path} is a {matches[0]} checkpoint: another architecture than {model_name}'s. "
            f"{SIGNATURES[matches[0]][1]} Its unexpected keys: {_format_keys(unexpected, 3)}."
        )
    if "itm_head.weight" in found or (not matches and _has_prefix(found, "text_encoder.cls.")):
        raise CheckpointError(
            f"{path} is ALBEF's checkpoint, from which HAMMER's training starts. It has none of "
            f"{model_name}'s heads: use the trained {model_name} checkpoint."
        )
    if len(missing) == len(required):
        raise CheckpointError(
            f"{path} is not a {model_name} checkpoint: it has none of its weights."
            + (f" Its keys: {_format_keys(unexpected, 3)}." if unexpected else "")
        )
    if unexpected:
        raise CheckpointError(
            f"{path} is another architecture than the {model_name} that the config describes. "
            f"Its unexpected keys: {_format_keys(unexpected)}. "
            + (f"Its missing keys: {_format_keys(missing)}. " if missing else "")
            + "To evaluate another model, use `detector.type=file.py:Class` or `detector_table`."
        )
    raise CheckpointError(
        f"{path} is a partial checkpoint, or a smaller model than the config's: "
        f"{len(missing)} of {len(required)} tensors are missing, such as {missing[0]}."
    )


def check_shape(path: Path, key: str, shape: Sequence[int], expected: Sequence[int]) -> None:
    if shape != expected:
        raise CheckpointError(
            f"{path} is a model of another size: {key} gives the shape {list(shape)}, but the "
            f"config needs {list(expected)}. Use the config that it was trained with."
        )


def _has_prefix(keys: Set[str], prefix: str) -> bool:
    return any(key.startswith(prefix) for key in keys)


def _format_keys(keys: Sequence[str], limit: int = MAX_KEYS_LISTED) -> str:
    return ", ".join(keys[:limit]) + (f" and {len(keys) - limit} more" if keys[limit:] else "")
