"""The interface of a base detector, whose outputs the scene's evidence is fused into."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from PIL.Image import Image

from hammer.captions import Caption, CaptionTokenizer
from sgs.base import hub
from sgs.base.store import Row, hash_values
from sgs.config import EvalConfig, ModelConfig
from sgs.data.pixels import ImageTransform
from sgs.data.record import Record
from sgs.fusion.arrays import ALL_OUTPUTS, Float32Array, OutputKind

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


class BaseDetector(Protocol):
    """A source of detections: a model, or a table of its outputs.

    A table sets `runs_model` to False and defines `look_up_outputs`. The constructor checks the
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

    def build_tokenizer(self) -> Tokenizer:
        return build_dgm4_tokenizer(self.config)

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

    def look_up_outputs(self, records: Sequence[Record]) -> list[DetectorOutput]:
        """Return each record's outputs, if `runs_model` is False."""
        return []

    def load_attention_model(self) -> AttentionModel | None:
        """Return a function that gives a pair's attention map, if the detector has one."""
        return None

    def get_notes(self) -> list[str]:
        """Return the notes on this detector that are shown with its results."""
        return []


def build_dgm4_tokenizer(config: ModelConfig) -> CaptionTokenizer:
    """Return the configured network's tokenizer. Runs with no network use it for token metrics."""
    vocabulary = hub.resolve_model_file(config.text_encoder, config.vocabulary_file)
    with hub.convert_loader_errors(config.text_encoder):
        return CaptionTokenizer(vocabulary, config.max_words)
