"""A hammer-small file's metadata, and the public encoders that it names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open

from hammer.config import HammerConfig
from sgs.base import hub
from sgs.base.errors import InputError
from sgs.config.fields import Section

if TYPE_CHECKING:
    from torch import Tensor, nn

FORMAT = "hammer-small/1"
SMALL_SUFFIX = ".safetensors"
HEAD_WIDTH = 32


class SmallConfig(Section):
    image_model: str = "facebook/dinov2-small"
    text_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    width: Annotated[int, Field(gt=0, le=1024, multiple_of=HEAD_WIDTH)] = 128
    fusion_layers: Annotated[int, Field(gt=0, le=12)] = 2

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
            if metadata.get("format") == FORMAT:
                return cls.model_validate_json(metadata.get("config", ""))
        except (SafetensorError, ValidationError) as error:
            raise InputError(f"{path} is damaged or truncated. Copy or train it again.") from error
        raise InputError(
            f"{path} is not in the format {FORMAT}: it is another model, or from another version. "
            "A full-size HAMMER checkpoint is a .pth file."
        )

    @property
    def metadata(self) -> dict[str, str]:
        return {"format": FORMAT, "config": self.model_dump_json()}

    @property
    def models(self) -> list[str]:
        return [self.image_model, self.text_model]

    @property
    def architecture(self) -> HammerConfig:
        return HammerConfig(
            width=self.width,
            heads=self.width // HEAD_WIDTH,
            mlp_width=2 * self.width,
            fusion_layers=self.fusion_layers,
            dropout=0,  # The adapters drop features instead, at a fraction of the cost.
        )

    def load_backbones(self) -> tuple["nn.Module", "nn.Module"]:
        from hammer.small_backbones import ImageBackbone, TextBackbone

        with open_public_weights(self.image_model, "a DINOv2-small") as weights:
            image = ImageBackbone(weights)
        with open_public_weights(self.text_model, "a six-layer MiniLM") as weights:
            return image.eval(), TextBackbone(weights).eval()


@contextmanager
def open_public_weights(name: str, expected: str) -> Iterator[dict[str, "Tensor"]]:
    """Yield a hub model's tensors. If loading fails, the error names the `expected` model."""
    from safetensors.torch import load_file

    from hammer.checkpoint_file import CheckpointError

    try:
        yield load_file(hub.resolve_model_file(name, "model.safetensors"))
    except (CheckpointError, SafetensorError) as error:
        raise InputError(f"The model {name!r} is not {expected}: {error}.") from error
