"""The files that training writes, and the state from which it resumes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from ruamel.yaml import YAML

from hammer.checkpoint import read_checkpoint
from sgs.base.errors import InputError
from sgs.base.files import acquire_write_lock, write_atomically, write_text
from sgs.base.text import escape_controls
from sgs.training.config import TrainConfig
from sgs.training.recipes import Recipe

FORMAT_VERSION = 1
# Keys that decide the shapes of the saved state, or the rates that the optimizer's state holds.
FIXED_KEYS = ("embed_dim", "queue_size", "optimizer")

LogLine = dict[str, Any]
"""One epoch's line of `log.txt`."""


@dataclass(frozen=True)
class TrainingDirectory:
    path: Path

    @property
    def last_checkpoint(self) -> Path:
        return self.path / "checkpoint_last.pth"

    @contextmanager
    def lock_directory(self, config: TrainConfig, resume: bool) -> Iterator[None]:
        with acquire_write_lock(self.path / ".lock", "checkpoint_*"):
            if not resume and any(self.path.glob("checkpoint_*")):
                raise InputError(
                    f"{self.path} already holds checkpoints. Pass --resume to continue from them, "
                    "or choose another --log_num."
                )
            with write_atomically(self.path / "config.yaml") as path:
                YAML(pure=True).dump(config.model_dump(mode="json"), path)
            yield

    def log_message(self, message: str) -> None:
        print(escape_controls(message), flush=True)
        with (self.path / "shell.txt").open("a", encoding="utf-8") as file:
            print(message, file=file)

    def save_checkpoints(
        self, recipe: Recipe, checkpoint: Mapping[str, Any], names: Sequence[str]
    ) -> None:
        # The resumable state is written last, so an interrupted save repeats the epoch.
        for name in names:
            with write_atomically(self.path / f"checkpoint_{name}{recipe.suffix}") as path:
                recipe.save_checkpoint(checkpoint, path)
        with write_atomically(self.last_checkpoint) as path:
            torch.save(checkpoint, path)

    def write_log(self, history: Sequence[LogLine], *footer: str) -> None:
        write_text(self.path / "log.txt", "\n".join([*map(json.dumps, history), *footer, ""]))


def find_best_line(history: Sequence[LogLine]) -> LogLine:
    """Return the line of the first epoch with the highest rounded AUC."""
    return max(history, key=lambda line: float(line["val_AUC_cls"]))


def read_state(path: Path, config: TrainConfig) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"There is no {path} to resume from. Leave out --resume to start a run.")
    state = read_checkpoint(path) if path.suffix == ".pth" else None
    if not isinstance(state, dict) or state.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} has no training state that this version can resume. Give a run's "
            "checkpoint_last.pth, or leave out --resume to start from this file's weights."
        )
    old, new = state["config"], config.model_dump(mode="json")
    changed = [key for key in FIXED_KEYS if old[key] != new[key]]
    if old["training"]["small"] != new["training"]["small"]:
        changed.append("training.small")
    if changed:
        raise InputError(
            f"{path} was trained with another {changed[0]}. Resume with its run's config.yaml, or "
            "leave out --resume to start a new run from its weights."
        )
    return state
