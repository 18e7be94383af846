"""The keys of a training config: the original HAMMER's keys, and the `training` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sgs.config import DataConfig, EvalConfig, ModelConfig, Section
from sgs.config.data import DataEntries
from sgs.config.fields import Count, UserPath, Weight
from sgs.detectors.hammer.small import SmallConfig

Rate = Annotated[float, Field(ge=0, le=10)]
Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegativeInt = Annotated[int, Field(ge=0)]

SHARED_KEYS = {*ModelConfig.model_fields, *DataConfig.model_fields}
LOOP_KEYS = {"device", "workers", "batch_size_val"}


class OptimizerConfig(Section):
    opt: str = "adamW"
    lr: Rate = 2e-5
    lr_img: Rate | None = None
    lr_text: Rate | None = None
    weight_decay: Rate = 0.02
    momentum: Fraction = 0.9


class ScheduleConfig(Section):
    sched: Literal["cosine", "cosine_in_step", "tanh", "step"] = "cosine"
    epochs: Count = 50
    min_lr: Rate = 1e-6
    warmup_lr: Rate = 1e-6
    warmup_epochs: Annotated[float, Field(ge=0)] = 10
    decay_epochs: Count = 30
    decay_rate: Fraction = 1
    # The original's files set these two, and they have no effect there either.
    lr: Rate | None = None
    cooldown_epochs: NonNegativeInt = 0


class TrainingConfig(Section):
    accumulate: Count | None = None
    global_batch_size: Count | None = None
    mixed_precision: Literal["auto", "off", "bfloat16", "float16"] = "auto"
    image_encoder: str = "google/vit-base-patch16-224"
    pretrained: bool = True
    augment: bool = True
    small: SmallConfig | None = None
    loss_patch_wgt: Weight = 1.0

    @model_validator(mode="after")
    def _check_accumulation(self) -> Self:
        if self.accumulate and self.global_batch_size:
            raise ValueError("set `accumulate` or `global_batch_size`, and the other to null")
        return self


class TrainConfig(ModelConfig, DataConfig):
    # Keys that only `test` and `ablate` read are ignored, so that one file serves all three.
    ignored_keys = frozenset(
        {*EvalConfig.model_fields, "ablation"} - SHARED_KEYS - LOOP_KEYS - {"checkpoint"}
    )

    train_file: DataEntries = Field(default_factory=list)
    checkpoint: UserPath | None = None
    device: str = "auto"
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 777
    token_momentum: bool = False
    model_save_epoch: Count = 20
    batch_size_train: Count = 32
    batch_size_val: Count = 64
    embed_dim: Count = 256
    temp: Annotated[float, Field(gt=0)] = 0.07
    queue_size: Count = 65536
    momentum: Fraction = 0.995
    alpha: Fraction = 0.4
    label_smoothing: Fraction = 0.0
    loss_MAC_wgt: Weight = 0.1
    loss_BIC_wgt: Weight = 1.0
    loss_bbox_wgt: Weight = 0.1
    loss_giou_wgt: Weight = 0.1
    loss_TMG_wgt: Weight = 1.0
    loss_MLC_wgt: Weight = 1.0
    optimizer: OptimizerConfig = OptimizerConfig()
    schedular: ScheduleConfig = ScheduleConfig()  # The original's spelling.
    training: TrainingConfig = TrainingConfig()

    def get_loss_weight(self, name: str) -> float:
        return float(getattr(self.training if name == "patch" else self, f"loss_{name}_wgt"))

    def scale_to_world_size(self, world_size: int) -> Self:
        """Return a config with the original's global batch size for `world_size` processes."""
        if world_size < 2 or self.training.accumulate or self.training.global_batch_size:
            return self
        size = {"global_batch_size": world_size * self.batch_size_train}
        return self.model_copy(update={"training": self.training.model_copy(update=size)})

    @property
    def validation_config(self) -> EvalConfig:
        values: dict[str, Any] = self.model_dump(include=SHARED_KEYS | LOOP_KEYS)
        return EvalConfig(**values)
