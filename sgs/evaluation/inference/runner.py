"""Run a stage on a batch, while a second thread converts and stores the previous outputs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any

from sgs.evaluation.inference.items import Item
from sgs.evaluation.inference.pipeline import Pipeline
from sgs.evaluation.inference.stacking import stack_cues
from sgs.evaluation.inference.stages import Stage
from sgs.evaluation.inference.stores import RunStores

if TYPE_CHECKING:
    from sgs.evaluation.inference.batches import Batch
    from sgs.runtime.device import Runtime


class StageRunner:
    """Runs stages on batches, and submits their outputs to `writer` for storing.

    `writer` has one thread, so outputs are stored in order, with a lag of at most one batch.
    """

    def __init__(
        self, pipeline: Pipeline, stores: RunStores, runtime: "Runtime", writer: Executor
    ) -> None:
        self.pipeline, self.stores, self.runtime, self.writer = pipeline, stores, runtime, writer
        self._writes: dict[Stage[Any], Future[None]] = {}
        # A batch's rows must not depend on the writer's progress.
        self._computed_keys: dict[Stage[Any], set[str]] = defaultdict(set)

    def run_stage(self, stage: Stage[Any], batch: "Batch") -> None:
        """Compute the outputs of `stage` for the items of `batch` that have none yet."""
        import torch

        from sgs.runtime.device import enforce_ieee_float32, set_thread_device

        pipeline, stores, computed = self.pipeline, self.stores, self._computed_keys[stage]
        self.wait_for_writes(pipeline.scorers if _is_cascaded(stage, pipeline) else [stage.masks])
        pending = find_pending_items(stage, batch.items, pipeline, stores)
        by_key = {key: i for i in pending if (key := stores.keys[stage][i.row]) not in computed}
        if not (items := list(by_key.values())):
            return
        computed.update(by_key)
        masks = stores.get_outputs(stage.masks, items) if stage.masks else []
        batch = replace(batch, items=items, subjects=[m.subject if m else None for m in masks])
        with torch.no_grad(), enforce_ieee_float32():
            outputs = zip(by_key, pipeline.models[stage.name](batch), strict=True)
        self.wait_for_writes([stage])
        store, runtime = stores.stores[stage], stage.describe_runtime(self.runtime)

        def store_outputs() -> None:
            set_thread_device(self.runtime.device)  # Iterating over `outputs` may use the device.
            store.add_outputs(dict(outputs), runtime)

        self._writes[stage] = self.writer.submit(store_outputs)

    def wait_for_writes(self, stages: Iterable[Stage[Any] | None]) -> None:
        """Wait until the outputs of `stages` are stored, and raise any error from the writer."""
        for stage in stages:
            if stage in self._writes:
                self._writes.pop(stage).result()


def find_pending_items(
    stage: Stage[Any], items: Sequence[Item], pipeline: Pipeline, stores: RunStores
) -> list[Item]:
    """Return the `items` that lack an output of `stage`, except those that the cascade skips."""
    pending, fusion = [i for i in items if stores.is_output_missing(stage, i)], pipeline.fusion
    if fusion is None or not _is_cascaded(stage, pipeline):
        return pending
    evidence = fusion.compute_evidence(stack_cues(pending, pipeline, stores))
    skipped = fusion.compute_excess(evidence) > 0
    # A row whose cues are not computed yet may still need the detector.
    is_unscored = [any(stores.is_output_missing(s, i) for s in pipeline.scorers) for i in pending]
    skipped[is_unscored] = False
    return list(compress(pending, ~skipped))


def _is_cascaded(stage: Stage[Any], pipeline: Pipeline) -> bool:
    return stage is pipeline.detector_stage and pipeline.config.fusion.cascade == "skip"
