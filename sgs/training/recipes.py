"""The steps that differ between training a full-size HAMMER and a hammer-small."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hammer.checkpoint import extract_model_weights, read_checkpoint
from hammer.model import Hammer
from hammer.objective import Objective, ObjectiveConfig
from hammer.pretrained import load_bert, load_vit
from hammer.small import (
    attach_backbones,
    build_trainable_model,
    load_trainable_model,
    save_trainable_model,
)
from hammer.small_objective import SmallObjective
from hammer.training_state import export_original_state, load_original_state
from sgs.base.errors import InputError
from sgs.detectors.hammer.architecture import build_architecture
from sgs.detectors.hammer.checkpoints import locate_checkpoint
from sgs.detectors.hammer.small import SMALL_SUFFIX, SmallConfig, open_public_weights
from sgs.evaluation.inference.items import Item
from sgs.runtime.device import Runtime
from sgs.training.config import TrainConfig
from sgs.training.features import FeatureCache
from sgs.training.samples import TrainingDataset

INITIAL_STD = 0.02


class FullRecipe:
    """Trains every weight. Its checkpoints have the original's keys."""

    suffix = ".pth"

    def __init__(self, config: TrainConfig) -> None:
        self.config = config
        self.objective = Objective(
            Hammer(build_architecture(config)), _build_objective_config(config)
        )

    def initialize_weights(self) -> str:
        """Set the starting weights, and return a description of their source."""
        config, model = self.config, self.objective.model
        for layer in self.objective.modules():
            if isinstance(layer, nn.Linear | nn.Embedding):
                nn.init.normal_(layer.weight, std=INITIAL_STD)
            if isinstance(layer, nn.Linear):
                nn.init.zeros_(layer.bias)
        for attention in (model.box_pooler.text_attention, model.box_pooler.pool_attention):
            for layer in (attention.query, attention.key, attention.value):
                nn.init.xavier_uniform_(layer.weight, gain=0.5**0.5)  # As for one fused matrix.
        if config.checkpoint:
            if (path := locate_checkpoint(config.checkpoint)).suffix == SMALL_SUFFIX:
                raise InputError(f"{path} is a hammer-small: set `training.small` to train it.")
            weights = extract_model_weights(read_checkpoint(path), path)
            missing_keys = load_original_state(self.objective, weights, path)
            return f"{path}, with a new {', '.join(missing_keys)}" if missing_keys else str(path)
        if config.training.pretrained:
            with open_public_weights(
                config.training.image_encoder, "a ViT of the config's size"
            ) as vit:
                load_vit(model.image_encoder, vit, model.config)
            with open_public_weights(config.text_encoder, "a BERT of the config's size") as bert:
                for name in ("text_encoder", "fusion_encoder"):
                    load_bert(model.get_submodule(name), name, bert, model.config)
        self.objective.reset_momentum_encoders()
        model_names = f"{config.training.image_encoder} and {config.text_encoder}"
        return model_names if config.training.pretrained else "random weights"

    def build_samples(
        self, items: Sequence[Item], cache_directory: Path, show_progress: bool
    ) -> TrainingDataset:
        config = self.config
        return TrainingDataset(items, config.image_res, config.max_words, config.training.augment)

    def get_inference_model(self) -> Hammer:
        return self.objective.model.eval()

    def export_state(self) -> dict[str, Tensor]:
        return export_original_state(self.objective)

    def restore_state(self, state: Mapping[str, Tensor], path: Path) -> None:
        load_original_state(self.objective, state, path)

    def save_checkpoint(self, checkpoint: Mapping[str, Any], path: Path) -> None:
        """Write the file that `test` loads."""
        torch.save(checkpoint, path)


class SmallRecipe:
    """Trains adapters, fusion layers and heads on the cached features of frozen backbones."""

    suffix = SMALL_SUFFIX

    def __init__(self, config: TrainConfig, small: SmallConfig, runtime: Runtime) -> None:
        self.config, self.small, self.runtime = config, small, runtime
        self.backbones = [runtime.optimize(backbone) for backbone in small.load_backbones()]
        self.objective = SmallObjective(
            build_trainable_model(small.architecture), _build_objective_config(config)
        )

    def initialize_weights(self) -> str:
        if self.config.checkpoint is None:
            return f"frozen {' and '.join(self.small.models)}"
        path = locate_checkpoint(self.config.checkpoint)
        if SmallConfig.read(path).architecture != self.small.architecture:
            raise InputError(f"{path} has other dimensions than `training.small`.")
        trainable_model = load_trainable_model(path, self.small.architecture)
        self.objective.model.load_state_dict(trainable_model.state_dict())
        self.objective.reset_momentum_encoders()
        return str(path)

    def build_samples(
        self, items: Sequence[Item], cache_directory: Path, show_progress: bool
    ) -> TrainingDataset:
        feature_cache = FeatureCache(
            cache_directory, self.small.models, self.backbones, self.runtime, show_progress
        )
        return feature_cache.build_samples(items, self.config.image_res, self.config.max_words)

    def get_inference_model(self) -> Hammer:
        return attach_backbones(self.objective.model, *self.backbones)

    def export_state(self) -> dict[str, Tensor]:
        return self.objective.state_dict()

    def restore_state(self, state: Mapping[str, Tensor], path: Path) -> None:
        self.objective.load_state_dict(state)

    def save_checkpoint(self, checkpoint: Mapping[str, Any], path: Path) -> None:
        save_trainable_model(self.objective.model, path, self.small.metadata)


Recipe = FullRecipe | SmallRecipe


def build_recipe(config: TrainConfig, runtime: Runtime) -> Recipe:
    small = config.training.small
    return SmallRecipe(config, small, runtime) if small else FullRecipe(config)


def _build_objective_config(config: TrainConfig) -> ObjectiveConfig:
    return ObjectiveConfig(**config.model_dump(include=set(ObjectiveConfig.__annotations__)))
