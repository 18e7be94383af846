"""The `train` command: check the inputs, then train, validate and save, epoch by epoch."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch.utils.tensorboard import SummaryWriter

from hammer.checkpoint_file import CheckpointError
from sgs.config.architecture import caption_tokenizer
from sgs.data.record import PRISTINE, Record
from sgs.data.records import read_records
from sgs.errors import InputError, collecting, raise_problems
from sgs.evaluation.items import make_items
from sgs.runtime import Runtime
from sgs.training.config import TrainConfig
from sgs.training.folder import FORMAT_VERSION, Line, TrainingFolder, best_line, read_state
from sgs.training.processes import Processes
from sgs.training.recipes import Recipe, make_recipe
from sgs.training.trainer import Trainer, accumulated_batches
from sgs.training.validation import validate

FEATURE_FOLDER = "features"


def run_train(config: TrainConfig, output_dir: Path, log_num: str, *, resume: bool = False) -> None:
    folder = TrainingFolder(output_dir / f"log{log_num}")
    runtime = Runtime.choose(config.device)
    training, validation = _read_splits(config)
    with Processes.join(runtime.device) as processes, ExitStack() as stack:
        accumulated_batches(config, processes.count, len(training))
        torch.manual_seed(config.seed)
        recipe = make_recipe(config, runtime)
        state, source = _start(recipe, folder, resume)
        trainer = Trainer(recipe.objective, len(training), config, processes)
        history: list[Line] = state.get("history", [])
        if state:
            trainer.optimizer.load_state_dict(state["optimizer"])
            if state["scaler"]:
                trainer.scaler.load_state_dict(state["scaler"])
        recorder = None
        if processes.first:
            stack.enter_context(folder.claimed(config, resume))
            # Events past the resumed step are those of an epoch that was cut short.
            board = SummaryWriter(folder.path, purge_step=len(history) * trainer.steps + 1)
            recorder = _Recorder(folder, stack.enter_context(board), recipe, trainer)
            recorder.begin(source)
        items = make_items(training, caption_tokenizer(config))
        samples = recipe.samples(items, output_dir / FEATURE_FOLDER, processes.first)
        started = time.monotonic()
        for epoch in range(len(history), config.schedular.epochs):
            means = trainer.run_epoch(samples, epoch, recorder.plot if recorder else _ignore)
            metrics = validate(recipe.whole_model(), validation, config.validation, processes)
            history.append(_line(epoch, means, metrics))
            if recorder:
                recorder.end_epoch(history)
        if recorder:
            recorder.end(history, time.monotonic() - started)


@dataclass(frozen=True)
class _Recorder:
    """Prints, plots and saves. Only the first process has one."""

    folder: TrainingFolder
    board: SummaryWriter
    recipe: Recipe
    trainer: Trainer

    def begin(self, source: str) -> None:
        trainer = self.trainer
        arithmetic = str(trainer.dtype or torch.float32).removeprefix("torch.")
        self.folder.say(f"Starting from {source}.")
        self.folder.say(
            f"An epoch is {trainer.steps:,} steps of {trainer.step_size} samples: "
            f"{trainer.processes.count} × {trainer.processes.device.type}, {trainer.accumulate} × "
            f"{trainer.config.batch_size_train} each, in {arithmetic}."
        )

    def plot(self, values: Mapping[str, float], step: int, group: str = "step") -> None:
        for name, value in values.items():
            self.board.add_scalar(f"{group}/{name}", value, step)

    def end_epoch(self, history: Sequence[Line]) -> None:
        trainer, config, line = self.trainer, self.trainer.config, history[-1]
        epoch, best = line["epoch"], best_line(history) is line
        final = epoch + 1 == config.schedular.epochs
        numbered = final or (epoch and epoch % config.model_save_epoch == 0)
        checkpoint = {
            "model": self.recipe.state(),
            "optimizer": trainer.optimizer.state_dict(),
            "scaler": trainer.scaler.state_dict(),
            "config": config.model_dump(mode="json"),
            "epoch": epoch,
            "history": history,
            "format_version": FORMAT_VERSION,
        }
        names = ["best"] * best + [f"{epoch:02d}"] * bool(numbered)
        self.folder.save(self.recipe, checkpoint, names)
        self.folder.write_log(history)
        values = {name: float(value) for name, value in line.items() if value is not None}
        self.plot(values, len(history) * trainer.steps, "epoch")
        self.board.flush()
        shown = ("train_loss", "val_AUC_cls", "val_MAP", "val_IOU_score", "val_F1_tok")
        figures = ", ".join(f"{name} {values[name]:.2f}" for name in shown if name in values)
        self.folder.say(f"Epoch {epoch + 1}: {figures}{' (best so far)' * best}")

    def end(self, history: Sequence[Line], seconds: float) -> None:
        best = best_line(history)
        closing = f"best epoch: {best['epoch']}, val_AUC_cls {best['val_AUC_cls']}"
        self.folder.write_log(history, closing)
        self.folder.say(
            f"Done in {timedelta(seconds=round(seconds))}. The best AUC is {best['val_AUC_cls']}, "
            f"after epoch {best['epoch'] + 1}. Checkpoints: {self.folder.path}"
        )


def _read_splits(config: TrainConfig) -> tuple[list[Record], list[Record]]:
    problems: list[str] = []
    splits: dict[str, list[Record]] = {}
    for key in ("train_file", "val_file"):
        with collecting(problems):
            if not (entries := getattr(config, key)):
                raise InputError(f"Training needs `{key}`: a JSON, JSON Lines or CSV file.")
            records = splits[key] = read_records(config, entries)
            if unlabelled := [record.image for record in records if record.fake_cls is None]:
                raise InputError(
                    f"{key}: {len(unlabelled):,} records have no `fake_cls`, such as "
                    f"{unlabelled[0]}. Training needs labels."
                )
            if len({record.fake_cls == PRISTINE for record in records}) < 2:
                raise InputError(f"{key} needs both pristine and fake records.")
    raise_problems(problems)
    return splits["train_file"], splits["val_file"]


def _start(recipe: Recipe, folder: TrainingFolder, resume: bool) -> tuple[dict[str, Any], str]:
    """Set the weights. Return the state to resume from, if any, and a name for the start."""
    try:
        if not resume:
            return {}, recipe.initialize()
        # A run's own progress wins, so the command that started it from ALBEF also resumes it.
        given = recipe.config.checkpoint
        path = given if given and not folder.last.exists() else folder.last
        state = read_state(path, recipe.config)
        recipe.restore(state.pop("model"), path)
        return state, f"{path}, after epoch {state['epoch'] + 1}"
    except CheckpointError as error:
        raise InputError(str(error)) from error


def _line(epoch: int, means: Mapping[str, float], metrics: Mapping[str, float | None]) -> Line:
    return {
        **{f"train_{name}": f"{value:.6f}" for name, value in means.items()},
        **{f"val_{name}": None if v is None else f"{v:.4f}" for name, v in metrics.items()},
        "epoch": epoch,
    }


def _ignore(values: Mapping[str, float], step: int) -> None:
    pass
