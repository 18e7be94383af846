"""The Python API: score images and captions through the test loop."""

import threading
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self, overload

from numpy.typing import NDArray
from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.config import EvalConfig, load_config
from sgs.data.in_memory import build_records, is_single_caption, is_single_image
from sgs.data.record import Record
from sgs.detectors.base import AttentionModel
from sgs.evaluation.inference.pipeline import build_pipeline
from sgs.evaluation.results.evaluation import Evaluation, evaluate_records
from sgs.fusion.outputs import Float32Array
from sgs.report.explanation import ExplanationContext
from sgs.report.verdict import Verdict
from sgs.runtime.memory import enable_huge_pages

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

type ImageInput = str | PathLike[str] | Image | bytes | IO[bytes] | NDArray[Any] | Tensor
type Captions = Iterable[str | None]


class Detector:
    """A base detector fused with the scene head. Models load on first use, and stay loaded."""

    def __init__(self, config: EvalConfig, *, keep_embeddings: bool = True) -> None:
        enable_huge_pages()
        self._pipeline = build_pipeline(config)
        for stage in self._pipeline.scorers:
            stage.keeps_embeddings = keep_embeddings
        self._attention_lock = threading.Lock()

    @classmethod
    def load(
        cls,
        checkpoint: str | PathLike[str] | None = None,
        config: str | PathLike[str] | None = None,
        overrides: Sequence[str] = (),
        **keys: Any,
    ) -> Self:
        """Create a detector. If neither `checkpoint` nor `config` names weights, it scores scenes.

        `keys` are top-level config keys, such as `precision="fast"`. `overrides` are dotted keys
        as on the command line, such as `"fusion.calibration=mine.json"`.
        """
        return cls(load_detector_config(checkpoint, config, overrides, **keys))

    @property
    def config(self) -> EvalConfig:
        return self._pipeline.config

    @overload
    def predict(self, image: ImageInput, text: str | None = None) -> Verdict: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, image: ImageInput, text: Captions) -> list[Verdict]: ...

    @overload
    def predict(
        self, image: "Iterable[ImageInput] | DataFrame", text: str | Captions | None = None
    ) -> list[Verdict]: ...

    def predict(self, image: Any, text: Any = None) -> Verdict | list[Verdict]:
        """Return a verdict for one image and caption, or a list if there are several of either.

        A single unreadable image raises InputError. In a list, its verdict has `error` set.
        """
        records = build_records(image, text, self.config.dataset)
        verdicts = self.build_verdicts(self.evaluate_records(records)) if records else []
        if not is_single_image(image):
            return verdicts
        if verdicts and verdicts[0].error:
            raise InputError(verdicts[0].error)
        return verdicts[0] if is_single_caption(text) else verdicts

    def evaluate_records(
        self, records: Sequence[Record], *, show_progress: bool = False
    ) -> Evaluation:
        return evaluate_records(records, self._pipeline, show_progress=show_progress)

    def list_notes(self) -> list[str]:
        """Return the base detector's caveats, such as reduced precision."""
        return self._pipeline.list_detector_notes()

    def build_verdicts(self, evaluation: Evaluation) -> list[Verdict]:
        context = ExplanationContext.from_evaluation(evaluation)
        parts = evaluation.records, evaluation.subjects, evaluation.embeddings
        return [
            Verdict(
                row,
                context,
                record,
                subject,
                embeddings,
                partial(self.compute_attention, text=record.text),
            )
            for row, record, subject, embeddings in zip(
                evaluation.generate_rows(), *parts, strict=True
            )
        ]

    def compute_attention(self, image: Image, text: str) -> Float32Array | None:
        """Return the base detector's attention map for an RGB image, or None if it has none."""
        # Grad-CAM registers a hook on the shared network, so calls must not overlap.
        with self._attention_lock:
            model = self._attention_model
            return model(image, self._pipeline.tokenizer([text])[0]) if model else None

    @cached_property
    def _attention_model(self) -> AttentionModel | None:
        detector = self._pipeline.detector
        return detector.load_attention_model() if detector else None


def load_detector_config(
    checkpoint: str | PathLike[str] | None,
    config: str | PathLike[str] | None,
    overrides: Sequence[str],
    **keys: Any,
) -> EvalConfig:
    """Resolve the arguments of `Detector.load`."""
    source = "test" if config is None else Path(config)
    settings = load_config(EvalConfig, source, overrides, checkpoint=checkpoint, **keys)
    if settings.sgs and settings.checkpoint is None:
        return settings.model_copy(update={"hammer": False})
    if checkpoint is not None and not settings.hammer:
        raise InputError(f"A checkpoint was given, but the config {source} has the detector off.")
    return settings
