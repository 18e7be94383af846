"""Run a training job: check the inputs, then train, validate and save, epoch by epoch."""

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
from sgs.base.errors import InputError, collect_errors, raise_problems
from sgs.data.classes import UNTYPED_CLASSES
from sgs.data.record import PRISTINE, Record
from sgs.data.records import read_records
from sgs.detectors.base import TokenizerSpec
from sgs.evaluation.inference.items import create_items
from sgs.runtime.device import Runtime
from sgs.runtime.processes import join_process_group
from sgs.training.config import TrainConfig
from sgs.training.directory import (
    FORMAT_VERSION,
    LogLine,
    TrainingDirectory,
    find_best_line,
    read_state,
)
from sgs.training.recipes import Recipe, build_recipe
from sgs.training.trainer import Trainer, count_accumulated_batches
from sgs.training.validation import validate_model

FEATURE_DIRECTORY = "features"


def run_train(config: TrainConfig, output_dir: Path, log_num: str, *, resume: bool = False) -> None:
    directory = TrainingDirectory(output_dir / f"log{log_num}")
    runtime = Runtime.select(config.device)
    training, validation = _read_splits(config)
    backend = "nccl" if runtime.device.type == "cuda" else "gloo"
    with join_process_group(backend) as processes, ExitStack() as stack:
        count_accumulated_batches(config, processes.size, len(training))
        torch.manual_seed(config.seed)
        recipe = build_recipe(config, runtime)
        state, source = _initialize_weights(recipe, directory, resume)
        trainer = Trainer(recipe.objective, len(training), config, runtime.device, processes)
        history: list[LogLine] = state.get("history", [])
        if state:
            trainer.optimizer.load_state_dict(state["optimizer"])
            if state["scaler"]:
                trainer.scaler.load_state_dict(state["scaler"])
        recorder = None
        if processes.is_main:
            stack.enter_context(directory.lock_directory(config, resume))
            # Events past the resumed step are those of an epoch that was interrupted.
            summary_writer = SummaryWriter(
                directory.path, purge_step=len(history) * trainer.steps_per_epoch + 1
            )
            recorder = _Recorder(directory, stack.enter_context(summary_writer), recipe, trainer)
            recorder.begin_run(source)
        items = create_items(training, TokenizerSpec.from_config(config).build_tokenizer())
        samples = recipe.build_samples(items, output_dir / FEATURE_DIRECTORY, processes.is_main)
        start_time = time.monotonic()
        for epoch in range(len(history), config.schedular.epochs):
            means = trainer.run_epoch(
                samples, epoch, recorder.log_scalars if recorder else _discard_values
            )
            metrics = validate_model(
                recipe.get_inference_model(), validation, config.validation_config, processes
            )
            history.append(_build_log_line(epoch, means, metrics))
            if recorder:
                recorder.end_epoch(history)
        if recorder:
            recorder.end_run(history, time.monotonic() - start_time)


@dataclass(frozen=True)
class _Recorder:
    """Writes the logs, TensorBoard events and checkpoints. Only the main process has one."""

    directory: TrainingDirectory
    summary_writer: SummaryWriter
    recipe: Recipe
    trainer: Trainer

    def begin_run(self, source: str) -> None:
        trainer = self.trainer
        dtype_name = str(trainer.dtype or torch.float32).removeprefix("torch.")
        self.directory.log_message(f"Starting from {source}.")
        self.directory.log_message(
            f"An epoch is {trainer.steps_per_epoch:,} steps of {trainer.global_batch_size} "
            f"samples: {trainer.processes.size} × {trainer.device.type}, "
            f"{trainer.accumulation_count} × {trainer.config.batch_size_train} each, "
            f"in {dtype_name}."
        )

    def log_scalars(self, values: Mapping[str, float], step: int, group: str = "step") -> None:
        for name, value in values.items():
            self.summary_writer.add_scalar(f"{group}/{name}", value, step)

    def end_epoch(self, history: Sequence[LogLine]) -> None:
        trainer, config, line = self.trainer, self.trainer.config, history[-1]
        epoch, best = line["epoch"], find_best_line(history) is line
        is_final = epoch + 1 == config.schedular.epochs
        is_numbered = is_final or (epoch and epoch % config.model_save_epoch == 0)
        checkpoint = {
            "model": self.recipe.export_state(),
            "optimizer": trainer.optimizer.state_dict(),
            "scaler": trainer.scaler.state_dict(),
            "config": config.model_dump(mode="json"),
            "epoch": epoch,
            "history": history,
            "format_version": FORMAT_VERSION,
        }
        names = ["best"] * best + [f"{epoch:02d}"] * bool(is_numbered)
        self.directory.save_checkpoints(self.recipe, checkpoint, names)
        self.directory.write_log(history)
        values = {name: float(value) for name, value in line.items() if value is not None}
        self.log_scalars(values, len(history) * trainer.steps_per_epoch, "epoch")
        self.summary_writer.flush()
        logged_names = ("train_loss", "val_AUC_cls", "val_MAP", "val_IOU_score", "val_F1_tok")
        figures = ", ".join(f"{name} {values[name]:.2f}" for name in logged_names if name in values)
        self.directory.log_message(f"Epoch {epoch + 1}: {figures}{' (best so far)' * best}")

    def end_run(self, history: Sequence[LogLine], seconds: float) -> None:
        best = find_best_line(history)
        footer = f"best epoch: {best['epoch']}, val_AUC_cls {best['val_AUC_cls']}"
        self.directory.write_log(history, footer)
        self.directory.log_message(
            f"Done in {timedelta(seconds=round(seconds))}. The best AUC is {best['val_AUC_cls']}, "
            f"after epoch {best['epoch'] + 1}. Checkpoints: {self.directory.path}"
        )


def _read_splits(config: TrainConfig) -> tuple[list[Record], list[Record]]:
    problems: list[str] = []
    splits: dict[str, list[Record]] = {}
    for key in ("train_file", "val_file"):
        with collect_errors(problems):
            if not (entries := getattr(config, key)):
                raise InputError(f"Training needs `{key}`: a JSON, JSON Lines or CSV file.")
            records = splits[key] = read_records(config, entries)
            if unlabelled := [record.image for record in records if record.fake_cls is None]:
                raise InputError(
                    f"{key}: {len(unlabelled):,} records have no `fake_cls`, such as "
                    f"{unlabelled[0]}. Training needs labels."
                )
            classes = {name for record in records for name in str(record.fake_cls).split("&")}
            if untyped := sorted(classes.intersection(UNTYPED_CLASSES)):
                raise InputError(
                    f"{key}: fake_cls {untyped[0]!r} has no manipulation type, box or words. "
                    "Training needs DGM4's classes, such as `face_swap`."
                )
            if len({record.fake_cls == PRISTINE for record in records}) < 2:
                raise InputError(f"{key} needs both pristine and fake records.")
    raise_problems(problems)
    return splits["train_file"], splits["val_file"]


def _initialize_weights(
    recipe: Recipe, directory: TrainingDirectory, resume: bool
) -> tuple[dict[str, Any], str]:
    """Set the weights. Return the state to resume from (or {}) and the weights' source."""
    try:
        if not resume:
            return {}, recipe.initialize_weights()
        # checkpoint_last.pth has priority, so the command that started a run also resumes it.
        configured_path = recipe.config.checkpoint
        path = (
            configured_path
            if configured_path and not directory.last_checkpoint.exists()
            else directory.last_checkpoint
        )
        state = read_state(path, recipe.config)
        recipe.restore_state(state.pop("model"), path)
        return state, f"{path}, after epoch {state['epoch'] + 1}"
    except CheckpointError as error:
        raise InputError(str(error)) from error


def _build_log_line(
    epoch: int, means: Mapping[str, float], metrics: Mapping[str, float | None]
) -> LogLine:
    return {
        **{f"train_{name}": f"{value:.6f}" for name, value in means.items()},
        **{f"val_{name}": None if v is None else f"{v:.4f}" for name, v in metrics.items()},
        "epoch": epoch,
    }


def _discard_values(values: Mapping[str, float], step: int) -> None:
    pass
