"""The `sgs.head` section of a config."""

from pathlib import Path
from typing import Annotated

from sgs.base.files import get_built_in_directory
from sgs.config.fields import OMIT_IF_EMPTY, Section, UserPath


class HeadConfig(Section):
    """Selects the head's file. `model` and `patch_model` are copies of the models that it names."""

    model: str | None = None
    patch_model: Annotated[str | None, OMIT_IF_EMPTY] = None
    weights: UserPath | None = None

    @property
    def weights_file(self) -> Path:
        return self.weights or get_built_in_directory("checkpoints") / "scene-head.safetensors"
