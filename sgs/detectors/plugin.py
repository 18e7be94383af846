"""A user's class, from images and captions to `Detection`s, as a base detector."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.config import Component, EvalConfig
from sgs.config.schema import DETECTOR_NAME
from sgs.detectors.base import BaseDetector, DetectorOutput, Tokenizer
from sgs.detectors.detection import OUTPUT_KINDS, Detection, Scale, convert_detection
from sgs.plugins import Plugin
from sgs.scoring.base import Sample

if TYPE_CHECKING:
    from sgs.runtime.device import Runtime


class PluginDetector(BaseDetector):
    ranks_by_logit = True

    def __init__(self, config: EvalConfig, cls: type) -> None:
        self.config, values = config, config.detector.model_dump()
        if config.checkpoint is not None:
            if "checkpoint" not in inspect.signature(cls).parameters:
                raise InputError(
                    f"`checkpoint` is set, but the constructor of {config.detector.type} has no "
                    "`checkpoint` parameter."
                )
            values.setdefault("checkpoint", str(config.checkpoint))
        self.plugin = Plugin.resolve("detector", Component(**values), {})
        self.name = getattr(cls, "name", cls.__name__)
        self.fields = getattr(cls, "outputs", ())
        self.scale: Scale = getattr(cls, "scale", "probability")
        self._check_attributes()
        self.provided = frozenset(OUTPUT_KINDS[field] for field in self.fields)

    @property
    def store_name(self) -> str:
        return "detector"

    def build_tokenizer(self) -> Tokenizer:
        """Return the tokenizer of the token metrics. The class itself receives whole captions."""
        tokenizer = super().build_tokenizer()
        return lambda texts: [replace(caption, cut=False) for caption in tokenizer(texts)]

    def get_settings(self) -> dict[str, Any]:
        return self.plugin.get_settings()

    def compute_identity(self) -> str:
        return self.plugin.compute_identity()

    def load_class(
        self, runtime: "Runtime"
    ) -> Callable[[Sequence[Image], Sequence[str]], list[DetectorOutput]]:
        """Build the user's class, and return a function that runs it on images and captions."""
        model = self.plugin.build(runtime)

        def run_batch(images: Sequence[Image], captions: Sequence[str]) -> list[DetectorOutput]:
            # The class gets copies, which it may modify.
            pairs = zip(images, captions, strict=True)
            samples = [Sample(image.copy(), caption, None) for image, caption in pairs]
            return self._convert_results(model(list(samples)), samples)

        return run_batch

    def _convert_results(self, results: Any, samples: Sequence[Sample]) -> list[DetectorOutput]:
        results = results.tolist() if hasattr(results, "tolist") else results
        try:
            if not isinstance(results, list | tuple) or len(results) != len(samples):
                raise InputError(f"expected a list of {len(samples)}, but got {results!r:.80}.")
            return list(map(self._convert_result, results, samples))
        except InputError as error:
            raise InputError(f"The results of {self.plugin.type} are invalid: {error}") from error

    def _convert_result(self, result: Any, sample: Sample) -> DetectorOutput:
        detection = result if isinstance(result, Detection) else Detection(result)
        for field in OUTPUT_KINDS:
            if field not in self.fields and getattr(detection, field) is not None:
                raise InputError(f"{field!r} is not declared in the class's `outputs`.")
        return convert_detection(detection, sample.caption, self.scale)

    def _check_attributes(self) -> None:
        prefix, scales = f"detector: in {self.plugin.type},", get_args(Scale.__value__)
        if not isinstance(self.name, str) or not re.fullmatch(DETECTOR_NAME, self.name):
            raise InputError(f"{prefix} `name` must be up to 40 letters, digits, spaces and _.+-")
        if not isinstance(self.fields, Collection) or not set(self.fields) <= OUTPUT_KINDS.keys():
            raise InputError(f"{prefix} `outputs` must be a tuple of {tuple(OUTPUT_KINDS)}.")
        if self.scale not in scales:
            raise InputError(f"{prefix} `scale` must be one of {scales}.")
