"""The scene head's fitted parameters, and their file."""

from pathlib import Path
from typing import Self

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from sgs.base.errors import InputError
from sgs.base.files import write_atomically
from sgs.scoring.backbones.base import Backbone, Widths
from sgs.scoring.backbones.dinov2 import PatchEncoder
from sgs.scoring.head.cues import CueModel
from sgs.scoring.head.mask_decoder import MaskDecoder
from sgs.scoring.head.model import RegionHead
from sgs.scoring.head.regions import RegionEncoder
from sgs.scoring.head_file import HeadInfo, create_head_error, format_metadata

FORMAT_VERSION = 5


class HeadWeights(nn.Module):
    def __init__(self, mask_decoder: MaskDecoder, cue_model: CueModel) -> None:
        super().__init__()
        self.mask_decoder, self.cue_model = mask_decoder, cue_model
        self.eval().requires_grad_(False)

    def build_head(self, backbone: Backbone, patch_encoder: PatchEncoder) -> RegionHead:
        """Return the head on these models, or raise InputError if their widths do not match."""
        actual = backbone.dimensions.widths._replace(patch=patch_encoder.width)
        if actual != self.cue_model.widths:
            raise InputError(
                f"The scene head was fitted on models with {self.cue_model.widths}, but the models "
                f"given have {actual}."
            )
        encoder = RegionEncoder(backbone, patch_encoder, self.mask_decoder)
        return RegionHead(backbone, encoder, self.cue_model)

    def save(self, path: Path, model: str, patch_model: str) -> None:
        """Write the tensors in float16, with the names of the models that they were fitted on."""
        state = {name: v.cpu().half().contiguous() for name, v in self.state_dict().items()}
        metadata = format_metadata(HeadInfo(FORMAT_VERSION, model, patch_model))
        with write_atomically(path) as temporary:
            temporary.write_bytes(save(state, metadata))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            state = load_file(path)
            cluster_count, embedding_width = state["cue_model.relevance.bank.images"].shape
            _, word_width = state["cue_model.words.projection.weight"].shape
            _, patch_width = state["cue_model.consistency.canonical.first.weight"].shape
            uninhabitable_count, ordinary_count = (
                len(state[f"cue_model.backdrop.{name}"]) for name in ("uninhabitable", "ordinary")
            )
            widths = Widths(patch_width, embedding_width, word_width)
            cue_model = CueModel(widths, cluster_count, (uninhabitable_count, ordinary_count))
            weights = cls(MaskDecoder(patch_width), cue_model)
            weights.load_state_dict(state)
        except KeyError as error:
            raise create_head_error(path, f"it has no tensor {error}") from error
        except (OSError, SafetensorError, ValueError, RuntimeError) as error:
            raise create_head_error(path, str(error)) from error
        return weights
