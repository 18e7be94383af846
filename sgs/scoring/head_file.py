"""The formats of a scene head's file, and its metadata. Importing this does not import torch."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from sgs.base.errors import InputError
from sgs.config.fields import Precision
from sgs.scoring.backbones.identity import check_backbone_identity

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime
    from sgs.scoring.head.base import SceneHead

HEAD_FORMATS = {
    1: "sgs.scoring.head.legacy.formats:Format1",
    2: "sgs.scoring.head.legacy.formats:Format2",
    3: "sgs.scoring.head.legacy.formats:Format3",
    4: "sgs.scoring.head.legacy.formats:Format4",
    5: "sgs.scoring.head.format5:Format5",
}
FORMAT_VERSIONS = {f"sgs-scene-head/{version}": version for version in HEAD_FORMATS}


class HeadFormat(ABC):
    """All that the test loop needs of one format. A subclass's module must not import torch."""

    cue_names: tuple[str, ...]
    precision: Precision | None = None
    """The precision that the head was calibrated in. None follows the config's `precision`."""
    scoring_version: int | None = None
    """Part of the store key. Increment it when a change to the code alters the outputs."""
    implied_model = ""
    """The backbone, for a format whose files do not name it."""
    has_patch_model = False
    unbounded_tensors: tuple[str, ...] = ()
    """The stored tensors that may contain -inf."""
    accepts_unnamed_calibration = False
    """Whether a calibration that records no head's hash is valid for this format."""

    @abstractmethod
    def load_head(self, path: Path, runtime: "Runtime", info: "HeadInfo") -> "SceneHead":
        """Load the head in `path`, on the models that `info` names."""

    @abstractmethod
    def read_image_size(self, model: str) -> int:
        """Return `SceneHead.image_size` without loading any weights."""

    @abstractmethod
    def build_caption_notes(
        self, model: str, captions: Sequence[str], judged: Container[str]
    ) -> dict[str, list[str]]:
        """Return notes by caption, omitting the captions that have none. Must not import torch.

        `judged` contains captions that are known to have a caption cue.
        """

    def select_runtime(self, runtime: "Runtime") -> "Runtime":
        return replace(runtime, precision=self.precision or runtime.precision)


class HeadInfo(NamedTuple):
    version: int
    model: str
    patch_model: str = ""  # DINOv2, which only format 5 and later have.

    def replace_models(self, model: str | None, patch_model: str | None) -> "HeadInfo":
        """Return this with copies of its models, or raise InputError if either is not a copy."""
        copy = HeadInfo(
            self.version,
            model or self.model,
            self.patch_model and (patch_model or self.patch_model),
        )
        check_backbone_identity(self.model, copy.model)
        if self.patch_model:
            check_backbone_identity(self.patch_model, copy.patch_model)
        return copy

    @property
    def format(self) -> HeadFormat:
        return _create_format(self.version)


def read_head_info(path: Path) -> HeadInfo:
    """Return the format version and the backbone, or raise InputError if the file is invalid."""
    try:
        with safe_open(path, "numpy") as file:
            format_name, _, models = (file.metadata() or {}).get("format", "").partition(" ")
            if (version := FORMAT_VERSIONS.get(format_name)) is None:
                raise ValueError(f"its format is not one of {', '.join(FORMAT_VERSIONS)}")
            head_format = _create_format(version)
            model, _, patch_model = models.partition("\n")
            if not (model := model or head_format.implied_model):
                raise ValueError("it names no backbone")
            if head_format.has_patch_model and not patch_model:
                raise ValueError("it names no DINOv2 model")
            for name in file.keys():  # noqa: SIM118
                values, is_unbounded = file.get_tensor(name), name in head_format.unbounded_tensors
                if not np.isfinite(values.clip(min=0) if is_unbounded else values).all():
                    raise ValueError(f"{name} contains NaN or inf")
    except (OSError, SafetensorError, ValueError, TypeError) as error:
        raise create_head_error(path, str(error)) from error
    return HeadInfo(version, model, patch_model)


def format_metadata(info: HeadInfo) -> dict[str, str]:
    # One key: safetensors writes several in random order, which would change the file's hash.
    return {
        "format": f"sgs-scene-head/{info.version} {info.model}\n{info.patch_model}".rstrip("\n")
    }


def create_head_error(path: Path, reason: str) -> InputError:
    return InputError(
        f"Cannot load scene head weights from {path}: {' '.join(reason.split())[:200]}. "
        "Use the built-in ones, or a file that `sgs fit_head` wrote."
    )


def _create_format(version: int) -> HeadFormat:
    head_format: HeadFormat = pkgutil.resolve_name(HEAD_FORMATS[version])()
    return head_format
