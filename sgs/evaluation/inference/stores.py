"""One run's stores: each stage's outputs, by row."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sgs.base.store import Store, hash_values
from sgs.evaluation.inference.items import Item
from sgs.evaluation.inference.pipeline import Pipeline
from sgs.evaluation.inference.stages import Stage
from sgs.runtime.processes import ProcessGroup

STORE_DIRECTORY = "outputs"


class RunStores:
    """With an `output_directory`, it reads earlier runs' outputs there and appends its own."""

    def __init__(
        self, pipeline: Pipeline, items: Sequence[Item], output_directory: Path | None
    ) -> None:
        self.tables = pipeline.join_tables([item.record for item in items])
        self.decode_errors: dict[str, str] = {}  # By image key. These are never stored.
        self.keys = {stage: list(map(stage.get_key, items)) for stage in pipeline.stages}
        self.stores: dict[Stage[Any], Store[Any]] = {}
        for stage, keys in self.keys.items():
            store = self.stores[stage] = Store(stage.parse_output)
            if output_directory is not None:
                shared = pipeline.config.model_dump(include={"precision", "device"})
                store.settings = {**stage.settings, **shared}
                name = f"{stage.name}-{hash_values(store.settings)[:16]}"
                store.directory = output_directory / STORE_DIRECTORY / name
                store.read_outputs(set(keys))

    def get_outputs[T](self, stage: Stage[T], items: Sequence[Item]) -> list[T | None]:
        outputs, keys = self.stores[stage].outputs, self.keys[stage]
        return [outputs.get(keys[item.row]) for item in items]

    def is_output_missing(self, stage: Stage[Any], item: Item) -> bool:
        is_stored = self.keys[stage][item.row] in self.stores[stage].outputs
        return not is_stored and item.image_key not in self.decode_errors

    def merge_processes(self, processes: ProcessGroup) -> None:
        """Give the main process every output. No shared file system is needed."""
        for errors in processes.gather_objects(self.decode_errors):
            self.decode_errors |= errors
        for stage, store in self.stores.items():
            shares = processes.gather_objects((store.outputs, store.runtimes))
            if processes.is_main:
                store.read_outputs(set(self.keys[stage]))
                for outputs, runtimes in shares:
                    store.add_outputs(outputs, "; ".join(sorted(runtimes)))
