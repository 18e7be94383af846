"""The fitted parameters of formats 1 to 4, and their file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sgs.base.errors import InputError
from sgs.scoring.backbones.base import Backbone, Widths
from sgs.scoring.head.legacy.cues import RegionAnalyzer
from sgs.scoring.head.legacy.mask_head import MaskHead
from sgs.scoring.head.legacy.news import NewsCueModel, WeightedBank
from sgs.scoring.head_file import (
    create_head_error,
    read_head_info,
)

STORED_NAMES = {
    "mask_head.upsampler.": "mask.outliner.",
    "mask_head.": "mask.",
    "cue_model.separator.mean": "separator.centre",
    "cue_model.separator.unmixing": "separator.unmix",
    "cue_model.separator.canonical": "separator.shared",
    "cue_model.consistency.": "belonging.",
    "cue_model.backdrop.mean": "backdrop.centre",
    "cue_model.backdrop.surreal": "backdrop.absurd",
    "cue_model.extractor.region_means": "measurer.centres",
    "cue_model.extractor.visualness.": "measurer.visual.",
    "cue_model.extractor.word_projection.": "measurer.word.",
    "cue_model.classifier.": "judge.",
    "cue_model.caption_gate.": "describes.",
    "cue_model.floors": "onsets",
    "cue_model.": "",
}
"""The prefix of a tensor's name in a file, by its prefix in the code. The first match applies."""
MIN_FINGERPRINT_COSINE = 0.95


@dataclass(frozen=True)
class HeadWeights:
    """The fitted modules, and in `model` the name of the backbone that they were fitted on."""

    model: str
    mask_head: MaskHead
    cue_model: RegionAnalyzer

    def __post_init__(self) -> None:
        self._join_modules().eval().requires_grad_(False)

    def check_backbone(self, backbone: Backbone) -> None:
        """Raise InputError if `backbone` contradicts the widths or the fingerprint in the file."""
        if (widths := backbone.dimensions.widths) != self.cue_model.widths:
            raise InputError(
                f"The scene head was fitted on {self.model}, with {self.cue_model.widths}, but the "
                f"model given has {widths}."
            )
        if isinstance(self.cue_model, NewsCueModel) and self.cue_model.fingerprint.any():
            cosine = self.cue_model.fingerprint.cpu() @ compute_fingerprint(backbone)
            if cosine < MIN_FINGERPRINT_COSINE:
                raise InputError(
                    f"The scene head was fitted on {self.model}, but the model given has other "
                    "weights. Use a copy of that model, or fit a head with `sgs fit_head`."
                )

    @classmethod
    def load(
        cls,
        path: Path,
        cue_model_class: type[RegionAnalyzer] = NewsCueModel,
        absent_prefixes: tuple[str, ...] = (),
    ) -> Self:
        """Read the file at `path`. Tensors under `absent_prefixes` default to zeros."""
        info = read_head_info(path)
        try:
            stored = load_file(path)
            weights = cls(info.model, *_build_modules(stored, cue_model_class))
            state = weights._join_modules().state_dict()
            for name in state:
                key = _get_stored_name(name)
                is_absent = key.startswith(absent_prefixes)
                state[name] = stored.pop(key, 0 * state[name]) if is_absent else stored.pop(key)
            if stored:
                raise ValueError(f"it has the unexpected tensor {min(stored)}")
            weights._join_modules().load_state_dict(state)
        except KeyError as error:
            raise create_head_error(path, f"it has no tensor {error}") from error
        except (OSError, SafetensorError, ValueError, RuntimeError) as error:
            raise create_head_error(path, str(error)) from error
        return weights

    def _join_modules(self) -> nn.Module:
        return nn.ModuleDict({"mask_head": self.mask_head, "cue_model": self.cue_model})


def compute_fingerprint(backbone: Backbone) -> Tensor:
    """Return a word's unit embedding, which distinguishes backbones of equal widths."""
    return backbone.embed_words(["man"])[0].cpu()


def _build_modules(
    stored: dict[str, Tensor], cue_model_class: type[RegionAnalyzer]
) -> tuple[MaskHead, RegionAnalyzer]:
    def get_shape(name: str) -> tuple[int, ...]:
        return stored[_get_stored_name(name)].shape

    _, patch_width, _ = get_shape("mask_head.project")
    _, code_width, embedding_width = get_shape("cue_model.separator.basis")
    _, word_width = get_shape("cue_model.extractor.word_projection.weight")
    (surreal_count, _), (ordinary_count, _) = (
        get_shape(f"cue_model.backdrop.{name}") for name in ("surreal", "ordinary")
    )
    widths = Widths(patch_width, embedding_width, word_width)
    cue_model = cue_model_class(widths, code_width, surreal_count, ordinary_count)
    if isinstance(cue_model, NewsCueModel) and "bank.images" in stored:
        cue_model.bank = WeightedBank(len(stored["bank.images"]), embedding_width)
    return MaskHead(patch_width), cue_model


def _get_stored_name(name: str) -> str:
    prefix = next(prefix for prefix in STORED_NAMES if name.startswith(prefix))
    return STORED_NAMES[prefix] + name.removeprefix(prefix)
