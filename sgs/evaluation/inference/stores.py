"""One run's stores: each stage's outputs, by row."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sgs.base.store import Row, Store, hash_values
from sgs.data.layout import has_image_file
from sgs.evaluation.inference.items import Item
from sgs.evaluation.inference.pipeline import Pipeline
from sgs.evaluation.inference.stages import Stage
from sgs.runtime.processes import ProcessGroup

STORE_DIRECTORY = "outputs"
# The driver files of CUDA on Linux, WSL and Windows, and of ROCm.
GPU_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "C:/Windows/System32/nvcuda.dll", "/dev/kfd")


def open_store[T](
    name: str,
    parse: Callable[[Row], T],
    settings: Mapping[str, Any],
    output_directory: Path,
    *,
    recompute: bool = False,
) -> Store[T]:
    """Return the store of the stage `name`, whose `settings` include the configured `device`.

    On a CPU, the devices `auto` and `cpu` read each other's outputs.
    """

    def get_directory(device: str) -> Path:
        settings_hash = hash_values({**settings, "device": device})
        return output_directory / STORE_DIRECTORY / f"{name}-{settings_hash[:16]}"

    device, cpu_directory = settings["device"], None
    if device == "cpu":
        cpu_directory = get_directory("auto")
    elif device == "auto" and not _may_have_gpu():
        cpu_directory = get_directory("cpu")
    return Store(
        parse, get_directory(device), settings, cpu_directory=cpu_directory, recompute=recompute
    )


def _may_have_gpu() -> bool:
    """Return False if `device=auto` must select the CPU. Importing torch would take seconds."""
    is_disabled = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_disabled and any(Path(file).exists() for file in GPU_DRIVER_FILES)


def _find_missing_images(items: Sequence[Item]) -> set[str]:
    unhashed_items = (
        item for item in items if item.image_sha256 is None and item.record.read_summary
    )
    return {item.image_key for item in unhashed_items if not has_image_file(item.record)}


class RunStores:
    """The stores of a pipeline's stages: under `output_directory`, or in memory if it is None."""

    def __init__(
        self, pipeline: Pipeline, items: Sequence[Item], output_directory: Path | None
    ) -> None:
        self.tables = pipeline.join_tables([item.record for item in items])
        self.decode_errors: dict[str, str] = {}  # By image key. These are never stored.
        self.keys = {stage: list(map(stage.get_key, items)) for stage in pipeline.stages}
        self.stores: dict[Stage[Any], Store[Any]] = {}
        # The image keys of missing files. They are not errors if no stage reads images.
        self.missing_images = set() if pipeline.needs_images else _find_missing_images(items)
        config = pipeline.config
        for stage, keys in self.keys.items():
            if output_directory is None:
                self.stores[stage] = Store(stage.parse_output)
                continue
            settings = {**stage.settings, **config.model_dump(include={"precision", "device"})}
            self.stores[stage] = open_store(
                stage.name,
                stage.parse_output,
                settings,
                output_directory,
                recompute=config.recompute,
            )
            self.stores[stage].read_outputs(set(keys))

    def count_stored_rows(self, stage: Stage[Any]) -> int:
        return sum(map(self.stores[stage].outputs.__contains__, self.keys[stage]))

    def get_outputs[T](self, stage: Stage[T], items: Sequence[Item]) -> list[T | None]:
        outputs, keys = self.stores[stage].outputs, self.keys[stage]
        return [outputs.get(keys[item.row]) for item in items]

    def is_output_missing(self, stage: Stage[Any], item: Item) -> bool:
        """Return whether `stage` has no output for `item`, although its image may be readable."""
        is_stored = self.keys[stage][item.row] in self.stores[stage].outputs
        key = item.image_key
        return not (is_stored or key in self.decode_errors or key in self.missing_images)

    def merge_processes(self, processes: ProcessGroup) -> None:
        """Send every process's outputs to the main process, without a shared file system."""
        for errors in processes.gather_objects(self.decode_errors):
            self.decode_errors |= errors
        for stage, store in self.stores.items():
            process_outputs = processes.gather_objects((store.outputs, store.runtimes))
            if processes.is_main:
                store.read_outputs(set(self.keys[stage]))
                for outputs, runtimes in process_outputs:
                    store.add_outputs(outputs, "; ".join(sorted(runtimes)))
