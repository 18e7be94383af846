"""Find and load the HAMMER checkpoint that a config names."""

from pathlib import Path
from typing import TYPE_CHECKING

from hammer.config import HammerConfig
from sgs.base.errors import InputError
from sgs.base.files import get_built_in_directory
from sgs.config import EvalConfig
from sgs.detectors.hammer.small import SMALL_SUFFIX, SmallConfig
from sgs.detectors.networks import check_checkpoint, convert_checkpoint_errors

if TYPE_CHECKING:
    from hammer.model import Hammer

SMALL = "hammer-small"
DOWNLOAD_HINT = (
    "The released one is linked from https://github.com/rshaojimmy/MultiModal-DeepFake. "
    "The scene head needs none: `--config scene` runs it alone."
)


def find_run_checkpoint(output_dir: Path, log_num: str, epoch: str) -> Path | None:
    """Return the run's checkpoint from the original's test path or its training path, or None."""
    paths = (
        output_dir / f"{prefix}{log_num}" / f"checkpoint_{epoch}{suffix}"
        for prefix in ("", "log")
        for suffix in (SMALL_SUFFIX, ".pth")
    )
    return next((path for path in paths if path.is_file()), None)


def locate_checkpoint(checkpoint: Path) -> Path:
    """Return the file that a path, a model's directory or the name `hammer-small` refers to."""
    if str(checkpoint) == SMALL and not checkpoint.is_file():
        checkpoint = get_built_in_directory("checkpoints") / SMALL
    path = checkpoint / f"model{SMALL_SUFFIX}" if checkpoint.is_dir() else checkpoint
    return check_checkpoint(path, DOWNLOAD_HINT)


def require_checkpoint(config: EvalConfig) -> Path:
    if config.checkpoint is None:
        raise InputError(f"HAMMER needs a checkpoint: pass `--checkpoint FILE`. {DOWNLOAD_HINT}")
    return locate_checkpoint(config.checkpoint)


def load_network(path: Path, architecture: HammerConfig, small: SmallConfig | None) -> "Hammer":
    from hammer.checkpoint import load_hammer

    with convert_checkpoint_errors():
        if small:
            from hammer.small import attach_backbones, load_trainable_model  # Imports timm.

            trainable = load_trainable_model(path, small.architecture)
            return attach_backbones(trainable, *small.load_backbones())
        return load_hammer(path, architecture)
