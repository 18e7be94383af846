"""HAMMER's dimensions. The defaults are those of the released checkpoint."""

from dataclasses import dataclass

TYPES = ("face_swap", "face_attribute", "text_swap", "text_attribute")
"""The manipulation types, in the order of the type logits."""


@dataclass(frozen=True)
class HammerConfig:
    image_res: int = 256
    patch_size: int = 16
    image_layers: int = 12
    width: int = 768
    heads: int = 12
    mlp_width: int = 3072
    text_layers: int = 6
    fusion_layers: int = 6
    vocab_size: int = 30522
    max_positions: int = 512
    dropout: float = 0.1

    @property
    def grid_size(self) -> int:
        return self.image_res // self.patch_size
