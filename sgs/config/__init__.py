"""Config files: their schema and their loading."""

from sgs.config.data import DataConfig, DataEntry
from sgs.config.fields import Section
from sgs.config.fusion import FusionConfig
from sgs.config.loading import load_config, parse_config
from sgs.config.schema import (
    Component,
    EvalConfig,
    ModelConfig,
    SgsConfig,
    TableConfig,
)

__all__ = [
    "Component",
    "DataConfig",
    "DataEntry",
    "EvalConfig",
    "FusionConfig",
    "ModelConfig",
    "Section",
    "SgsConfig",
    "TableConfig",
    "load_config",
    "parse_config",
]
