"""The stages of segmenters and scorers other than the scene head."""

import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, get_args

from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.config import Component
from sgs.config.fields import CueKind
from sgs.data.masks import PackedMask, pack_mask, resize_mask, unpack_mask
from sgs.data.record import is_missing
from sgs.evaluation.inference.items import Item
from sgs.evaluation.inference.stages import Model, Stage
from sgs.plugins import SCORERS, SEGMENTERS, Plugin
from sgs.regions.precomputed import Precomputed
from sgs.scoring.base import Scores
from sgs.scoring.samples import CutSample
from sgs.scoring.validation import validate_masks, validate_scores

if TYPE_CHECKING:
    from PIL.Image import Image

    from sgs.evaluation.inference.batches import Batch
    from sgs.runtime.device import Runtime

DEFAULT_CUE = "score"
# A scorer's name is the prefix of its columns in the predictions. These prefixes are in use.
RESERVED_NAMES = ("hammer", "scene", "fused", "subject", "fake", "sim", "cue")


def build_scorer_stage(name: str, component: Component, masks: Stage[Scores]) -> "ScorerStage":
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name) or name in RESERVED_NAMES:
        raise InputError(
            f"sgs.scorers: {name!r} cannot name a scorer. Start with a letter, use only letters, "
            f"digits, _ and -, and avoid {', '.join(RESERVED_NAMES)}."
        )
    return ScorerStage(name, Plugin.resolve(f"sgs.scorers.{name}", component, SCORERS), masks)


class PluginStage(Stage[Scores]):
    parse_output = Scores.parse
    needs_images = True
    plugin: Plugin

    def describe_runtime(self, runtime: "Runtime") -> str:
        if not (self.plugin.is_built_in and self.plugin.models):
            return runtime.device.type  # The plugin selects its dtype.
        from sgs.runtime.pretrained import get_pretrained_dtype

        return f"{runtime.device.type}, {get_pretrained_dtype(runtime)}"


class SegmenterStage(PluginStage):
    name = "segmenter"

    def __init__(self, component: Component) -> None:
        self.plugin = Plugin.resolve("sgs.segmenter", component, SEGMENTERS)
        # Precomputed masks are looked up by record, and their hashes are part of the key.
        self.files: Precomputed | None = None
        if self.plugin.cls is Precomputed:
            self.files = self.plugin.build()
        self._hash_file = cache(hash_file)

    def get_settings(self) -> dict[str, Any]:
        return self.plugin.get_settings()

    def get_key(self, item: Item) -> str:
        if self.files is None:
            return item.image_key
        hashes = map(self._hash_file, self.files.find_files(item.record))
        return hash_values(item.image_key, *hashes)

    def load_model(self, runtime: "Runtime") -> Model[Scores]:
        segmenter: Any = self.files or self.plugin.build(runtime)

        def run_batch(batch: "Batch") -> list[Scores]:
            images = _get_plugin_images(self.plugin, batch)
            if self.files:
                masks = list(map(self.files.read_mask, (i.record for i in batch.items), images))
            else:
                masks = validate_masks(self.plugin.key, segmenter(images), len(images))
            return [Scores(subject=pack_mask(mask)) for mask in masks]

        return run_batch


class ScorerStage(PluginStage):
    masks: Stage[Scores]

    def __init__(self, label: str, plugin: Plugin, masks: Stage[Scores]) -> None:
        self.name, self.label, self.plugin, self.masks = f"scorer-{label}", label, plugin, masks
        self.declared_cues = _get_declared_cues(plugin)
        # A user's subclass of a built-in scorer may read the caption regardless of its options.
        declared: Any = getattr(plugin.cls, "reads_caption", True)
        self.reads_caption = (
            declared(plugin.options) if plugin.is_built_in else declared is not False
        )
        is_caption_scorer = plugin.is_built_in and self.reads_caption
        self.cues = {
            self._get_cue_name(name): "caption" if is_caption_scorer else kind
            for name, kind in self.declared_cues.items()
        }

    def get_settings(self) -> dict[str, Any]:
        return {**self.plugin.get_settings(), "masks": self.masks.settings}

    def get_key(self, item: Item) -> str:
        # The head's key also covers the caption, on which its mask does not depend.
        masks = self.masks.get_key(item) if isinstance(self.masks, SegmenterStage) else None
        return hash_values(item.key if self.reads_caption else item.image_key, masks)

    def load_model(self, runtime: "Runtime") -> Model[Scores]:
        scorer = self.plugin.build(runtime)

        def run_batch(batch: "Batch") -> list[Scores]:
            images = _get_plugin_images(self.plugin, batch)
            samples = list(map(self._build_sample, batch.items, images, batch.subjects))
            unvalidated_scores = scorer(list(samples))  # A copy, which the scorer may modify.
            results = validate_scores(
                self.plugin.key, unvalidated_scores, samples, self.declared_cues
            )
            return list(map(self._prefix_names, results))

        return run_batch

    def _build_sample(self, item: Item, image: "Image", subject: PackedMask | None) -> CutSample:
        mask = unpack_mask(subject)
        if mask is not None and mask.shape != image.size[::-1]:
            mask = resize_mask(mask, image.size)
        files = self.masks.files if isinstance(self.masks, SegmenterStage) else None
        crops = files.read_crops(item.record) if files else None
        return CutSample(image, item.record.text, mask, crops)

    def _prefix_names(self, scores: Scores) -> Scores:
        return Scores(
            {self._get_cue_name(name): value for name, value in scores.cues.items()},
            {f"{self.label}_{n}": None if is_missing(v) else v for n, v in scores.details.items()},
            {self._get_cue_name(name): values for name, values in scores.words.items()},
        )

    def _get_cue_name(self, name: str) -> str:
        return self.label if name == DEFAULT_CUE else name


def _get_declared_cues(plugin: Plugin) -> Mapping[str, CueKind]:
    cues = getattr(plugin.cls, "cues", None)
    if not (
        isinstance(cues, Mapping)
        and cues
        and all(isinstance(name, str) and kind in get_args(CueKind) for name, kind in cues.items())
    ):
        raise InputError(
            f"{plugin.key}: {plugin.type} must declare its cues in the class, each as `picture` or "
            '`caption`: cues = {"score": "picture"}.'
        )
    return cues


def _get_plugin_images(plugin: Plugin, batch: "Batch") -> list["Image"]:
    """Return the batch's images. A user's class gets copies, which it may modify."""
    return batch.images if plugin.is_built_in else [image.copy() for image in batch.images]
