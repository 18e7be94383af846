"""The `sgs.head` section of a config."""

from pathlib import Path

from sgs.base.files import get_built_in_directory
from sgs.config.fields import Section, UserPath


class HeadConfig(Section):
    """Selects the head's file. `model` is a copy of the backbone that `weights` names."""

    model: str | None = None
    weights: UserPath | None = None

    @property
    def weights_file(self) -> Path:
        return self.weights or get_built_in_directory("checkpoints") / "scene-head.safetensors"
