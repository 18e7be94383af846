"""Validate a scene head's file and read its metadata, without importing torch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from sgs.base.errors import InputError

VERSION = 4
FORMAT_VERSIONS = {f"sgs-scene-head/{version}": version for version in range(1, VERSION + 1)}
LEGACY_MODEL = "google/siglip-base-patch16-224"
"""The backbone of formats 1 and 2, which do not record it."""


class HeadInfo(NamedTuple):
    version: int
    model: str


def read_head_info(path: Path) -> HeadInfo:
    """Return the format version and the backbone, or raise InputError if the file is invalid."""
    try:
        with safe_open(path, "numpy") as file:
            format_name, _, model = (file.metadata() or {}).get("format", "").partition(" ")
            if (version := FORMAT_VERSIONS.get(format_name)) is None:
                raise ValueError(f"its format is not one of {', '.join(FORMAT_VERSIONS)}")
            if version >= 3 and not model:
                raise ValueError("it names no backbone")
            for name in file.keys():  # noqa: SIM118
                values = file.get_tensor(name)
                # A cue with no floor has the value -inf there.
                if not np.isfinite(values.clip(min=0) if name == "onsets" else values).all():
                    raise ValueError(f"{name} contains NaN or inf")
    except (OSError, SafetensorError, ValueError, TypeError) as error:
        raise create_head_error(path, str(error)) from error
    return HeadInfo(version, model or LEGACY_MODEL)


def format_metadata(info: HeadInfo) -> dict[str, str]:
    # One key: safetensors writes several in random order, which would change the file's hash.
    return {"format": f"sgs-scene-head/{info.version} {info.model}"}


def create_head_error(path: Path, reason: str) -> InputError:
    return InputError(
        f"Cannot load scene head weights from {path}: {' '.join(reason.split())[:200]}. "
        "Use the built-in ones, or a file that `sgs fit_head` wrote."
    )
