"""The frozen image-text models under the scene head, selected by `model_type` in config.json."""

from typing import TYPE_CHECKING

from sgs.base.errors import InputError
from sgs.plugins import BACKBONES, find_class
from sgs.scoring.backbones.base import Backbone, Dimensions, read_model_json

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime

__all__ = ["load_backbone", "read_dimensions"]


def load_backbone(model: str, runtime: "Runtime") -> Backbone:
    """Load `model`, a Hugging Face name or a local directory."""
    return _find_backbone_class(model)(model, runtime)


def read_dimensions(model: str) -> Dimensions:
    """Return the dimensions of `model` without loading its weights."""
    return _find_backbone_class(model).read_dimensions(model)


def _find_backbone_class(model: str) -> type[Backbone]:
    model_type = str(read_model_json(model, "config.json").get("model_type"))
    if model_type not in BACKBONES:
        raise InputError(
            f"The model {model} has model_type {model_type!r}; the scene head supports "
            f"{', '.join(BACKBONES)}."
        )
    return find_class("sgs.head.model", model_type, BACKBONES)
