"""Compare the scene head with baselines that omit or misplace its subject mask."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sgs.base.errors import InputError
from sgs.base.store import hash_values
from sgs.config import Component, EvalConfig
from sgs.config.head import HeadConfig
from sgs.data.masks import PackedMask
from sgs.data.record import PRISTINE
from sgs.evaluation.inference.head_stage import HeadStage
from sgs.evaluation.inference.items import Item, assign_item_groups
from sgs.evaluation.inference.pipeline import Pipeline
from sgs.evaluation.inference.plugin_stages import SegmenterStage
from sgs.evaluation.inference.run import Inference, run_inference
from sgs.evaluation.inference.stages import Model, Stage
from sgs.evaluation.metrics.paired import Comparison, compare_systems
from sgs.evaluation.metrics.row_metrics import compute_row_metrics
from sgs.fusion.outputs import BoolArray, Detections, Float64Array
from sgs.scoring.base import Scores

if TYPE_CHECKING:
    from sgs.evaluation.inference.batches import Batch
    from sgs.runtime.device import Runtime

ALL_FAKES = "all"
COSINE = "cosine"
DEFAULT_FALSE_ALARM_RATE = 0.02


class GivenMaskStage(Stage[Scores]):
    """Supplies the masks in `subjects`, a mapping by image key. Other images have no subject."""

    name = "masks"
    parse_output = Scores.parse

    def __init__(self, subjects: Mapping[str, PackedMask]) -> None:
        self.subjects = subjects

    def get_settings(self) -> dict[str, Any]:
        return {"type": "given"}

    def get_key(self, item: Item) -> str:
        return hash_values(self.subjects.get(item.image_key))

    def load_model(self, runtime: "Runtime") -> Model[Scores]:
        return lambda batch: [Scores(subject=self.subjects.get(i.image_key)) for i in batch.items]


class CosineHeadStage(HeadStage):
    """The scene head, which also stores the image–caption cosine in `details[COSINE]`."""

    name = "head-cosine"
    keeps_embeddings = True

    def load_model(self, runtime: "Runtime") -> Model[Scores]:
        model = super().load_model(runtime)

        def run_batch(batch: "Batch") -> Iterator[Scores]:
            return map(_replace_embeddings_by_cosine, model(batch), batch.items)

        return run_batch


def _replace_embeddings_by_cosine(scores: Scores, item: Item) -> Scores:
    vectors = scores.embeddings
    is_defined = item.record.text.strip() and {"image", "caption"} <= vectors.keys()
    cosine = float(vectors["image"] @ vectors["caption"]) if is_defined else None
    return replace(scores, details={COSINE: cosine}, embeddings={})


def get_head_config(config: EvalConfig) -> HeadConfig:
    """Return the `sgs.head` section, or raise InputError if the scene head is off."""
    if config.sgs is None or config.sgs.head is None:
        raise InputError("The regions table measures the scene head: set `sgs.head=true`.")
    return config.sgs.head


def score_region_variants(
    inference: Inference, output_directory: Path | None, seed: int
) -> dict[str, Float64Array]:
    """Return each variant's scores (N,), by row label, with the full head first. NaN abstains.

    The head runs once more for each of the three other masks, unless its outputs are stored.
    """
    items, pipeline, setting = inference.items, inference.pipeline, inference.pipeline.fusion
    head = get_head_config(pipeline.config)
    assert setting is not None

    def run_head(stage: HeadStage) -> list[Scores | None]:
        variant = Pipeline(pipeline.config, masks=stage.masks, scorers=[stage])
        return run_inference(items, variant, output_directory).stores.get_outputs(stage, items)

    def compute_scores(outputs: Sequence[Scores | None]) -> Float64Array:
        rows = [output.cues if output else {} for output in outputs]
        cues = {name: np.array([row.get(name) for row in rows], float) for name in setting.kinds}
        return setting.compute_scores(setting.compute_evidence(cues))

    full_stage = next(stage for stage in pipeline.scorers if isinstance(stage, HeadStage))
    unsplit = run_head(CosineHeadStage(head, GivenMaskStage({})))
    centre = run_head(HeadStage(head, SegmenterStage(Component(type="centre"))))
    shuffled_masks = shuffle_masks(items, inference.list_subjects(), seed)
    shuffled = run_head(HeadStage(head, GivenMaskStage(shuffled_masks)))
    return {
        "Full head": compute_scores(inference.stores.get_outputs(full_stage, items)),
        "Another photo's mask": compute_scores(shuffled),
        "Centre square": compute_scores(centre),
        "No split": compute_scores(unsplit),
        "Whole-image cosine": -np.array([row and row.details[COSINE] for row in unsplit], float),
    }


def shuffle_masks(
    items: Sequence[Item], subjects: Sequence[PackedMask | None], seed: int
) -> dict[str, PackedMask]:
    """Return, by image key, a random mask of another news item for each image with a subject."""
    pairs = zip(items, assign_item_groups(items).tolist(), subjects, strict=True)
    images = {item.image_key: (group, mask) for item, group, mask in pairs if mask}
    keys = sorted(images, key=lambda key: images[key][0])
    groups = np.array([images[key][0] for key in keys])
    starts, ends = (np.searchsorted(groups, groups, side) for side in ("left", "right"))
    other_counts = len(keys) - (ends - starts)
    if not other_counts.all():  # One news item has all the masks.
        return {}
    # The images of other news items follow `ends`, cyclically.
    indices = (ends + np.random.default_rng(seed).integers(other_counts)) % len(keys)
    return {key: images[keys[index]][1] for key, index in zip(keys, indices, strict=True)}


def flag_at_false_alarm_rate(scores: Float64Array, fake: BoolArray, rate: float) -> BoolArray:
    """Flag the highest `scores`, up to `rate` of the pristine rows, rounded down.

    Among equal scores, pristine rows are flagged first. NaN ranks lowest.
    """
    order = np.lexsort((fake, -scores))
    flags = np.empty_like(fake)
    flags[order] = np.cumsum(~fake[order]) <= int(rate * np.count_nonzero(~fake) + 1e-9)
    return flags


def compare_region_variants(
    inference: Inference, scores: Mapping[str, Float64Array], resamples: int, seed: int
) -> dict[str, tuple[list[Comparison], int]]:
    """Compare each of `scores` with the first, on the pristine rows and one kind of fake.

    Returns the comparisons and their row count for ALL_FAKES, and for each `fake_cls` if there
    are several.
    """
    labels, setting = inference.labels, inference.pipeline.fusion
    rate = (setting and setting.false_alarm_rate) or DEFAULT_FALSE_ALARM_RATE
    empty = Detections.create_empty(len(labels.known), len(labels.pieces))
    template = replace(compute_row_metrics(empty, labels), provided=frozenset())
    classes = np.array([item.record.fake_cls or "" for item in inference.items])
    selections = {ALL_FAKES: labels.known}
    if len(kinds := np.unique(classes[labels.known & labels.fake]).tolist()) > 1:
        selections |= {kind: labels.known & np.isin(classes, [kind, PRISTINE]) for kind in kinds}
    tables = {}
    for kind, is_selected in selections.items():
        rows = np.flatnonzero(is_selected)
        selected = template.select(rows)
        systems = {
            name: replace(
                selected,
                scores=values[rows],
                flags=flag_at_false_alarm_rate(values[rows], selected.fake, rate),
            )
            for name, values in scores.items()
        }
        groups = assign_item_groups(inference.items[row] for row in rows.tolist())
        tables[kind] = compare_systems(systems, groups, resamples, seed), len(rows)
    return tables
