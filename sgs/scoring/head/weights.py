"""The scene head's fitted parameters, and their file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from sgs.base.errors import InputError
from sgs.base.files import write_atomically
from sgs.runtime.device import Runtime
from sgs.scoring.backbones.base import Backbone, Widths
from sgs.scoring.head.bank import ReferenceBank
from sgs.scoring.head.cues import CueModel
from sgs.scoring.head.mask_head import MaskHead
from sgs.scoring.head.news import NewsCueModel
from sgs.scoring.head.text import MAX_WORD_COUNT
from sgs.scoring.head_file import (
    VERSION,
    HeadInfo,
    create_head_error,
    format_metadata,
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
ADDED_IN_FORMAT = {"mask.outliner.": 2, "describes.": 2, "bank.": 4, "fingerprint": 4}
"""Parts that earlier formats lack, by prefix. With zero weights, they change no output."""
FORMAT_3_DESCRIPTION_OFFSETS = (1.0, 2.0)
FIRST_INT8_VERSION = 4
MIN_FINGERPRINT_COSINE = 0.95


@dataclass(frozen=True)
class HeadWeights:
    """`model` names the backbone that the modules were fitted on."""

    model: str
    mask_head: MaskHead
    cue_model: CueModel
    version: int = VERSION

    def __post_init__(self) -> None:
        self._join_modules().eval().requires_grad_(False)

    def check_backbone(self, backbone: Backbone) -> None:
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

    def save(self, path: Path) -> None:
        state = {
            _get_stored_name(name): tensor.cpu().half().contiguous()
            for name, tensor in self._join_modules().state_dict().items()
        }
        with write_atomically(path) as temporary:
            temporary.write_bytes(save(state, format_metadata(HeadInfo(self.version, self.model))))

    @classmethod
    def load(cls, path: Path) -> Self:
        info = read_head_info(path)
        try:
            stored = load_file(path)
            weights = cls(info.model, *_build_modules(stored, info.version), info.version)
            absent = tuple(name for name, added in ADDED_IN_FORMAT.items() if added > info.version)
            state = weights._join_modules().state_dict()
            for name in state:
                key = _get_stored_name(name)
                is_absent = key.startswith(absent)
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
    """Return a word's unit embedding, which tells apart backbones of equal widths."""
    return backbone.embed_words(["man"])[0].cpu()


def select_head_runtime(runtime: Runtime, version: int) -> Runtime:
    """A head runs in the arithmetic that it was calibrated in, whatever the detector's is."""
    return replace(runtime, precision="fast") if version >= FIRST_INT8_VERSION else runtime


def _build_modules(stored: dict[str, Tensor], version: int) -> tuple[MaskHead, CueModel]:
    def get_shape(name: str) -> tuple[int, ...]:
        return stored[_get_stored_name(name)].shape

    _, patch_width, _ = get_shape("mask_head.project")
    _, code_width, embedding_width = get_shape("cue_model.separator.basis")
    _, word_width = get_shape("cue_model.extractor.word_projection.weight")
    (surreal_count, _), (ordinary_count, _) = (
        get_shape(f"cue_model.backdrop.{name}") for name in ("surreal", "ordinary")
    )
    widths = Widths(patch_width, embedding_width, word_width)
    if version < 3:
        return MaskHead(patch_width), CueModel(widths, code_width, surreal_count, ordinary_count)
    cue_model = NewsCueModel(widths, code_width, surreal_count, ordinary_count)
    if version == 3:
        cue_model.description_offsets = FORMAT_3_DESCRIPTION_OFFSETS
        cue_model.max_boilerplate_words = MAX_WORD_COUNT
    else:
        cluster_count, _ = get_shape("cue_model.bank.images")
        cue_model.bank = ReferenceBank(cluster_count, embedding_width)
    return MaskHead(patch_width), cue_model


def _get_stored_name(name: str) -> str:
    prefix = next(prefix for prefix in STORED_NAMES if name.startswith(prefix))
    return STORED_NAMES[prefix] + name.removeprefix(prefix)
