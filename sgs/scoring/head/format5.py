"""Head format 5, on an image-text model and DINOv2. Importing this does not import torch."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sgs.scoring.backbones import load_backbone, read_dimensions
from sgs.scoring.cue_specs import LANGUAGE_NOTE
from sgs.scoring.head.base import SceneHead
from sgs.scoring.head.cleaning import clean_caption
from sgs.scoring.head.words import build_truncation_notes
from sgs.scoring.head_file import HeadFormat, HeadInfo

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime


class Format5(HeadFormat):
    cue_names = ("fg_text", "bg_text", "fg_bg", "backdrop", "generated")
    precision = "fast"
    scoring_version = 1
    has_patch_model = True

    def load_head(self, path: Path, runtime: "Runtime", info: HeadInfo) -> SceneHead:
        from sgs.scoring.backbones.dinov2 import PatchEncoder
        from sgs.scoring.head.weights import HeadWeights

        weights = HeadWeights.load(path)
        backbone = load_backbone(info.model, runtime)
        return weights.build_head(backbone, PatchEncoder(info.patch_model, runtime))

    def read_image_size(self, model: str) -> int:
        return read_dimensions(model).image_size

    def build_caption_notes(
        self, model: str, captions: Sequence[str], judged: Container[str]
    ) -> dict[str, list[str]]:
        # Cleaning takes 0.2 ms a caption, so it is limited to those that may need a note.
        long_captions = build_truncation_notes(model, captions)
        candidates = [c for c in captions if c.strip() and (c in long_captions or c not in judged)]
        notes = {c: [LANGUAGE_NOTE] for c in candidates if not clean_caption(c).is_english}
        english = [caption for caption in long_captions if caption not in notes]
        return notes | build_truncation_notes(model, english, clean_caption)
