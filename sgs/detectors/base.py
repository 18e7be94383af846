"""The interface of a base detector, whose outputs the scene's evidence is fused into."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL.Image import Image

from hammer.captions import Caption, CaptionTokenizer
from sgs.base import hub
from sgs.base.errors import InputError
from sgs.base.store import Row, hash_values
from sgs.config import EvalConfig, ModelConfig
from sgs.data.pixels import ImageTransform
from sgs.data.record import Record
from sgs.fusion.outputs import ALL_OUTPUTS, Float32Array, OutputKind

if TYPE_CHECKING:
    from torch import Tensor

    from sgs.runtime.device import Runtime

type Tokenizer = Callable[[Sequence[str]], list[Caption]]
type DetectorModel = Callable[[Tensor, Sequence[int], Sequence[Caption]], Iterable[DetectorOutput]]
"""From distinct images (U, S, S, 3), each row's index into them, and each row's caption."""
type AttentionModel = Callable[[Image, Caption], Float32Array]


@dataclass(frozen=True)
class DetectorOutput:
    """One row's outputs. Outputs that the detector does not provide are None."""

    binary_logits: Float32Array  # (2,): pristine, fake
    type_logits: Float32Array | None = None  # (4,)
    box: Float32Array | None = None  # (4,): normalized (cx, cy, w, h)
    token_logits: Float32Array | None = None  # (2 * pieces,)
    # A user's detector gives these in place of `box` and `token_logits`.
    corners: tuple[float, ...] | None = None  # In pixels.
    word_indices: tuple[int, ...] | None = None  # The marked words of `caption.split()`.

    @classmethod
    def parse(cls, row: Row) -> Self:
        values: dict[str, Any] = {
            name: tuple(value)
            if name in ("corners", "word_indices")
            else np.array(value, np.float32)
            for name, value in row.items()
            if value is not None
        }
        return cls(**values)


@dataclass(frozen=True)
class TokenizerSpec:
    """The tokenizer whose pieces the token metrics count."""

    text_encoder: str
    vocabulary_file: str
    max_words: int

    @classmethod
    def from_config(cls, config: ModelConfig) -> Self:
        return cls(config.text_encoder, config.vocabulary_file, config.max_words)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the result of `str`."""
        if not (match := re.fullmatch(r"(.+)/(vocab\.txt|tokenizer\.json):([1-9]\d*)", str(text))):
            raise InputError(f"{text!r:.80} does not name a tokenizer.")
        return cls(match[1], match[2], int(match[3]))

    def __str__(self) -> str:
        return f"{self.text_encoder}/{self.vocabulary_file}:{self.max_words}"

    def build_tokenizer(self) -> CaptionTokenizer:
        vocabulary = hub.resolve_model_file(self.text_encoder, self.vocabulary_file)
        with hub.convert_loader_errors(self.text_encoder):
            return CaptionTokenizer(vocabulary, self.max_words)


class BaseDetector:
    """A source of detections: a model, or a table of its outputs.

    A table sets `runs_model` to False and defines `get_table_outputs`. The constructor checks the
    config without loading weights or importing torch.
    """

    config: EvalConfig
    name: str  # Shown in every output.
    provided: frozenset[OutputKind] = ALL_OUTPUTS
    ranks_by_logit: bool = False
    runs_model: bool = True
    loads_last: bool = False  # Lowers the peak memory if the weights are large.
    fixed_batch_size: int | None = None  # Set if the outputs depend on batches in file order.
    published: Mapping[str, float] | None = None  # Its authors' metrics on DGM4's test split.
    has_pixel_boxes: bool = False  # Set if `corners` are known to be pixels, however small.

    @property
    def store_name(self) -> str:
        """The prefix of the directory that holds the detector's stored outputs."""
        return self.name.lower()

    @property
    def tokenizer_spec(self) -> TokenizerSpec:
        return TokenizerSpec.from_config(self.config)

    def build_tokenizer(self) -> Tokenizer:
        return self.tokenizer_spec.build_tokenizer()

    def get_settings(self) -> dict[str, Any]:
        """Return all that affects the outputs, besides the image and the caption."""
        raise NotImplementedError

    def compute_identity(self) -> str:
        """Return a hash of what determines the scores, such as the weights or the table's content.

        It must not depend on the device, the precision, the batch size or a file's path.
        """
        return hash_values(self.get_settings())

    def get_image_transform(self) -> ImageTransform:
        raise NotImplementedError

    def load_model(self, runtime: "Runtime") -> DetectorModel:
        raise NotImplementedError

    def get_table_outputs(self, records: Sequence[Record]) -> list[DetectorOutput | None]:
        """Return each record's outputs or None, if `runs_model` is False."""
        return []

    def load_attention_model(self) -> AttentionModel | None:
        """Return a function that gives a pair's attention map, if the detector has one."""
        return None

    def get_notes(self) -> list[str]:
        """Return the notes on this detector that are shown with its results."""
        return []
