"""The original's parameter groups and learning-rate schedules."""

from typing import Any

from timm.optim import (  # type: ignore[attr-defined]
    create_optimizer_v2,
    list_optimizers,
    param_groups_weight_decay,
)
from timm.scheduler.scheduler_factory import create_scheduler_v2
from torch import nn
from torch.optim import Optimizer

from sgs.base.errors import InputError, suggest_name
from sgs.training.config import OptimizerConfig, ScheduleConfig

IMAGE_PARAMETER_PREFIXES = ("model.image_encoder.", "model.box_pooler.", "model.box_head.")
WARMUP_BLOCK_STEPS = 100  # With `sched: cosine`, the original's "warm-up epoch" is this many steps.


def build_optimizer(objective: nn.Module, config: OptimizerConfig, sched: str) -> Optimizer:
    name = config.opt.lower()
    if name not in (known := list_optimizers(exclude_filters=["fused*", "bnb*"])):
        raise InputError(f"Unknown optimizer {config.opt!r}. {suggest_name(name, map(str, known))}")
    groups: list[dict[str, Any]]
    if config.lr_img is None:
        groups = param_groups_weight_decay(objective, config.weight_decay)
    else:
        # Biases, norms and the temperature are decayed too; the published model was trained so.
        other_lr = config.lr if config.lr_text is None else config.lr_text
        groups = [{"params": [], "lr": config.lr_img}, {"params": [], "lr": other_lr}]
        for key, parameter in objective.named_parameters():
            if parameter.requires_grad:
                groups[not key.startswith(IMAGE_PARAMETER_PREFIXES)]["params"].append(parameter)
    if sched == "cosine_in_step":  # It gives every group the same rate.
        groups = [{**group, "lr": config.lr} for group in groups]
    options: dict[str, Any] = {"fused": True} if name in ("adam", "adamw") else {}
    return create_optimizer_v2(
        groups, name, config.lr, config.weight_decay, config.momentum, **options
    )


class Schedule:
    """Sets the learning rates from the epoch and step alone, so that resuming needs no state."""

    def __init__(self, optimizer: Optimizer, config: ScheduleConfig, steps_per_epoch: int) -> None:
        self.config, self.steps_per_epoch = config, steps_per_epoch
        in_step = config.sched == "cosine_in_step"
        warmup = config.warmup_epochs
        if in_step and warmup >= config.epochs:
            raise InputError("With cosine_in_step, schedular.warmup_epochs must be below epochs.")
        self._timm: Any = create_scheduler_v2(
            optimizer,
            "cosine" if in_step else config.sched,
            num_epochs=config.epochs - (warmup if in_step else 0),  # type: ignore[arg-type]
            warmup_epochs=warmup,  # type: ignore[arg-type]
            warmup_prefix=True,
            warmup_lr=0 if in_step else config.warmup_lr,
            min_lr=config.min_lr,
            decay_epochs=config.decay_epochs,
            decay_rate=config.decay_rate,
        )[0]

    def set_learning_rates(self, epoch: int, step: int) -> None:
        warmup = self.config.warmup_epochs
        if self.config.sched == "cosine_in_step":
            self._timm.step(epoch + step / self.steps_per_epoch)
        elif epoch == 0:
            self._timm.step(min(warmup, max(step - 1, 0) // WARMUP_BLOCK_STEPS))
        else:
            self._timm.step(epoch + warmup)
