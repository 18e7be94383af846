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
from sgs.training.optimization import Schedule, make_optimizer
from sgs.training.samples import Samples

LOG_EVERY = 20  # Steps. Reading a loss makes the CPU wait for the GPU.

Logger = Callable[[dict[str, float], int], None]
"""Takes the mean losses and the rate since the last call, and the number of steps so far."""


def count_accumulated_batches(config: TrainConfig, processes: int, records: int) -> int:
    """Return how many batches each process takes for one optimizer step."""
    together = config.batch_size_train * processes
    size = config.training.global_batch_size or together * (config.training.accumulate or 1)
    if size % together:
        raise InputError(
            f"training.global_batch_size ({size}) must be a multiple of batch_size_train × the "
            f"number of processes ({together})."
        )
    for limit, what in ((records, "training records"), (config.queue_size, "queue_size columns")):
        if size > limit:
            raise InputError(
                f"One step takes {size} samples, but there are only {limit} {what}. "
                "Lower batch_size_train, training.global_batch_size or training.accumulate."
            )
    return size // together


class Trainer:
    def __init__(
        self,
        objective: Objective,
        records: int,
        config: TrainConfig,
        device: torch.device,
        processes: ProcessGroup,
    ) -> None:
        self.config, self.device, self.processes = config, device, processes
        self.objective = objective.to(self.device)
        self.replica = objective if processes.size == 1 else DistributedDataParallel(objective)
        self.accumulate = count_accumulated_batches(config, processes.size, records)
        self.step_size = config.batch_size_train * processes.size * self.accumulate
        self.steps = records // self.step_size
        self.optimizer = make_optimizer(objective, config.optimizer, config.schedular.sched)
        self.schedule = Schedule(self.optimizer, config.schedular, self.steps)
        self.dtype = _select_autocast_dtype(config.training.mixed_precision, self.device)
        scaled = self.dtype == torch.float16
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=scaled)

    def run_epoch(self, samples: Samples, epoch: int, log: Logger) -> dict[str, float]:
        """Return the epoch's mean rate and losses, over all processes."""
        # Seeding each epoch afresh is what lets a resumed run repeat an uninterrupted one.
        seeds = np.random.SeedSequence([self.config.seed, self.processes.rank, epoch])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.replica.train()
        batches = self._load_batches(samples, epoch)
        title = f"Epoch {epoch + 1}/{self.config.schedular.epochs}"
        history: list[dict[str, Tensor]] = []
        with show_progress_bar(
            title, self.steps * self.step_size, self.processes.is_main
        ) as advance:
            for step in range(self.steps):
                self.schedule.set_rates(epoch, step)
                alpha = self.config.alpha * (1 if epoch else step / self.steps)
                history.append(
                    self.run_step(samples, list(islice(batches, self.accumulate)), alpha)
                )
                advance(self.step_size)
                if (step + 1) % LOG_EVERY == 0:
                    log(self._average_losses(history[-LOG_EVERY:]), epoch * self.steps + step + 1)
        return self._average_losses(history)

    def run_step(
        self, samples: Samples, batches: Sequence[TrainingBatch], alpha: float
    ) -> dict[str, Tensor]:
        device, replica = self.device, self.replica
        self.objective.begin_step()
        totals: dict[str, Tensor] = {}
        keys = []
        for batch in batches:
            waits = isinstance(replica, DistributedDataParallel) and batch is not batches[-1]
            with replica.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with torch.autocast(device.type, self.dtype, enabled=self.dtype is not None):
                    losses, new_keys = replica(samples.move_to_device(batch, device), alpha)
                weighted = [
                    self.config.get_loss_weight(name) * loss for name, loss in losses.items()
                ]
                total = torch.stack(weighted).sum()
                self.scaler.scale(total / len(batches)).backward()
            keys.append(new_keys)
            named = {f"loss_{name}": loss for name, loss in losses.items()} | {"loss": total}
            for name, loss in named.items():
                totals[name] = totals.get(name, 0) + loss.detach() / len(batches)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.objective.enqueue(
            torch.cat(self.processes.gather_tensors(torch.cat(keys, dim=1)), dim=1)
        )
        return {"lr": torch.tensor(self.optimizer.param_groups[0]["lr"]), **totals}

    def _load_batches(self, samples: Samples, epoch: int) -> Iterator[TrainingBatch]:
        config, processes = self.config, self.processes
        order: DistributedSampler[int] = DistributedSampler(
            samples, processes.size, processes.rank, seed=config.seed, drop_last=True
        )
        order.set_epoch(epoch)
        on_gpu = self.device.type == "cuda"
        spare = count_available_cpus() - 1
        workers = min(spare, MAX_WORKERS) if on_gpu and spare > 0 else 0
        # Otherwise each worker imports torch in turn, in every epoch.
        multiprocessing.set_forkserver_preload(["__main__", __name__])
        for batch in DataLoader(
            samples,
            batch_size=None,
            sampler=BatchSampler(order, config.batch_size_train, drop_last=True),
            num_workers=workers if config.workers is None else config.workers,
            pin_memory=on_gpu,
        ):
            if isinstance(batch, InputError):
                raise batch
            yield batch

    def _average_losses(self, history: Sequence[dict[str, Tensor]]) -> dict[str, float]:
        device = self.device
        own = [torch.stack([step[name] for step in history]).mean() for name in history[0]]
        shares = self.processes.gather_tensors(torch.stack([mean.to(device) for mean in own]))
        means = torch.stack(shares).mean(dim=0)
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
