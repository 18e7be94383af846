"""Load the original's checkpoints: weights-only and strictly."""

from pathlib import Path

from cscl.config import CsclConfig
from cscl.keys import UNUSED, get_original_key
from cscl.model import Cscl
from hammer.checkpoint import assign_tensors, read_original_tensors
from hammer.meta import use_meta_device


def load_cscl(path: Path, config: CsclConfig, *, batched: bool, chunk_size: int) -> Cscl:
    """Return the model in evaluation mode. The other arguments are those of `Cscl`."""
    with use_meta_device():
        model = Cscl(config, batched=batched, chunk_size=chunk_size)
    keys = {name: get_original_key(name) for name in model.state_dict()}
    assign_tensors(model, read_original_tensors(path, "CSCL", keys, UNUSED), path, keys)
    return model.eval()
