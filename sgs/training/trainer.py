"""One epoch of training: mixed precision, gradient accumulation and the momentum queues."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from hammer.objective import Objective, TrainingBatch
from sgs.base.cpus import count_available_cpus
from sgs.base.errors import InputError
from sgs.base.progress import show_progress_bar
from sgs.evaluation.inference.batches import MAX_WORKERS
from sgs.runtime import kernels
from sgs.runtime.processes import ProcessGroup
from sgs.training.config import TrainConfig
from sgs.training.optimization import Schedule, build_optimizer
from sgs.training.samples import TrainingDataset

LOG_INTERVAL_STEPS = 20  # Reading a loss synchronizes the CPU with the GPU.

Logger = Callable[[dict[str, float], int], None]
"""Takes the mean losses and learning rate since the last call, and the global step."""


def count_accumulated_batches(config: TrainConfig, process_count: int, record_count: int) -> int:
    """Return how many batches each process takes for one optimizer step."""
    parallel_batch_size = config.batch_size_train * process_count
    size = config.training.global_batch_size or parallel_batch_size * (
        config.training.accumulate or 1
    )
    if size % parallel_batch_size:
        raise InputError(
            f"training.global_batch_size ({size}) must be a multiple of batch_size_train × the "
            f"number of processes ({parallel_batch_size})."
        )
    for limit, description in (
        (record_count, "training records"),
        (config.queue_size, "queue_size columns"),
    ):
        if size > limit:
            raise InputError(
                f"One step takes {size} samples, but there are only {limit} {description}. "
                "Lower batch_size_train, training.global_batch_size or training.accumulate."
            )
    return size // parallel_batch_size


class Trainer:
    def __init__(
        self,
        objective: Objective,
        record_count: int,
        config: TrainConfig,
        device: torch.device,
        processes: ProcessGroup,
    ) -> None:
        self.config, self.device, self.processes = config, device, processes
        self.objective = objective.to(self.device)
        self.replica = objective if processes.size == 1 else DistributedDataParallel(objective)
        self.accumulation_count = count_accumulated_batches(config, processes.size, record_count)
        self.global_batch_size = config.batch_size_train * processes.size * self.accumulation_count
        self.steps_per_epoch = record_count // self.global_batch_size
        self.optimizer = build_optimizer(objective, config.optimizer, config.schedular.sched)
        self.schedule = Schedule(self.optimizer, config.schedular, self.steps_per_epoch)
        self.dtype = _select_autocast_dtype(config.training.mixed_precision, self.device)
        needs_scaling = self.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=needs_scaling)

    def run_epoch(self, samples: TrainingDataset, epoch: int, log: Logger) -> dict[str, float]:
        """Train one epoch, and return its mean learning rate and losses, over all processes."""
        # Each epoch has its own seed, so that a resumed run equals an uninterrupted run.
        seeds = np.random.SeedSequence([self.config.seed, self.processes.rank, epoch])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.replica.train()
        batches = self._load_batches(samples, epoch)
        title = f"Epoch {epoch + 1}/{self.config.schedular.epochs}"
        history: list[dict[str, Tensor]] = []
        with show_progress_bar(
            title, self.steps_per_epoch * self.global_batch_size, self.processes.is_main
        ) as advance_progress:
            for step in range(self.steps_per_epoch):
                self.schedule.set_learning_rates(epoch, step)
                alpha = self.config.alpha * (1 if epoch else step / self.steps_per_epoch)
                history.append(
                    self.run_step(samples, list(islice(batches, self.accumulation_count)), alpha)
                )
                advance_progress(self.global_batch_size)
                if (step + 1) % LOG_INTERVAL_STEPS == 0:
                    log(
                        self._average_losses(history[-LOG_INTERVAL_STEPS:]),
                        epoch * self.steps_per_epoch + step + 1,
                    )
        return self._average_losses(history)

    def run_step(
        self, samples: TrainingDataset, batches: Sequence[TrainingBatch], alpha: float
    ) -> dict[str, Tensor]:
        device, replica = self.device, self.replica
        self.objective.begin_step()
        totals: dict[str, Tensor] = {}
        keys = []
        for batch in batches:
            skips_sync = isinstance(replica, DistributedDataParallel) and batch is not batches[-1]
            with replica.no_sync() if skips_sync else nullcontext():  # type: ignore[operator]
                with torch.autocast(device.type, self.dtype, enabled=self.dtype is not None):
                    losses, new_keys = replica(samples.move_to_device(batch, device), alpha)
                weighted = [
                    self.config.get_loss_weight(name) * loss for name, loss in losses.items()
                ]
                total = torch.stack(weighted).sum()
                self.scaler.scale(total / len(batches)).backward()
            keys.append(new_keys)
            named_losses = {f"loss_{name}": loss for name, loss in losses.items()} | {"loss": total}
            for name, loss in named_losses.items():
                totals[name] = totals.get(name, 0) + loss.detach() / len(batches)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.objective.enqueue(
            torch.cat(self.processes.gather_tensors(torch.cat(keys, dim=1)), dim=1)
        )
        return {"lr": torch.tensor(self.optimizer.param_groups[0]["lr"]), **totals}

    def _load_batches(self, samples: TrainingDataset, epoch: int) -> Iterator[TrainingBatch]:
        config, processes = self.config, self.processes
        sampler: DistributedSampler[int] = DistributedSampler(
            samples, processes.size, processes.rank, seed=config.seed, drop_last=True
        )
        sampler.set_epoch(epoch)
        on_gpu = self.device.type == "cuda"
        spare_cpu_count = count_available_cpus() - 1
        worker_count = min(spare_cpu_count, MAX_WORKERS) if on_gpu and spare_cpu_count > 0 else 0
        # Otherwise each worker imports torch in turn, in every epoch.
        multiprocessing.set_forkserver_preload(["__main__", __name__])
        for batch in DataLoader(
            samples,
            batch_size=None,
            sampler=BatchSampler(sampler, config.batch_size_train, drop_last=True),
            num_workers=worker_count if config.workers is None else config.workers,
            pin_memory=on_gpu,
        ):
            if isinstance(batch, InputError):
                raise batch
            yield batch

    def _average_losses(self, history: Sequence[dict[str, Tensor]]) -> dict[str, float]:
        device = self.device
        local_means = [torch.stack([step[name] for step in history]).mean() for name in history[0]]
        process_means = self.processes.gather_tensors(
            torch.stack([mean.to(device) for mean in local_means])
        )
        means = torch.stack(process_means).mean(dim=0)
        if not means.isfinite().all():
            raise InputError(
                "The loss is no longer finite; the checkpoints saved so far are unharmed. "
                "Lower the learning rate, or set `training.mixed_precision=off`."
            )
        return dict(zip(history[0], means.tolist(), strict=True))


def _select_autocast_dtype(choice: str, device: torch.device) -> torch.dtype | None:
    if choice != "auto":
        return {"off": None, "bfloat16": torch.bfloat16, "float16": torch.float16}[choice]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if device.type == "cpu" and kernels.has_bfloat16() else None
