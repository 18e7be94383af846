"""Shared code of the HAMMER and CSCL adapters: checkpoints, preprocessing and the forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hammer.captions import Caption, pad_captions
from hammer.checkpoint_file import CheckpointError, check_checkpoint_file
from hammer.images import normalize_pixels, resize_image
from sgs.base import hub
from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.config import ModelConfig
from sgs.data.pixels import ImageTransform
from sgs.detectors.base import DetectorOutput

if TYPE_CHECKING:
    from torch import Tensor, nn

    from sgs.runtime.transfers import HostCopy


@contextmanager
def convert_checkpoint_errors() -> Iterator[None]:
    try:
        yield
    except CheckpointError as error:
        raise InputError(str(error)) from error


def check_checkpoint(path: Path, download_hint: str) -> Path:
    """Return `path` if it is a file and not a failed download."""
    if not path.is_file():
        raise InputError(f"There is no checkpoint file {path}. {download_hint}")
    with convert_checkpoint_errors():
        check_checkpoint_file(path)
    return path


def get_caption_settings(config: ModelConfig) -> dict[str, Any]:
    vocabulary = hub.resolve_model_file(config.text_encoder, config.vocabulary_file)
    return {"vocabulary": hash_file(vocabulary), "max_words": config.max_words}


def build_image_transform(config: ModelConfig) -> ImageTransform:
    return partial(resize_image, size=config.image_res)


def run_network(
    network: "nn.Module", pixels: "Tensor", image_index: Sequence[int], captions: Sequence[Caption]
) -> Iterator[DetectorOutput]:
    """Queue the forward pass, and return an iterator that waits for its outputs."""
    from sgs.runtime.transfers import HostCopy, copy_to_device

    keys = [caption.ids.tobytes() for caption in captions]
    distinct = dict(zip(keys, captions, strict=True))
    index_by_key = {key: index for index, key in enumerate(distinct)}
    arrays = *pad_captions(list(distinct.values())), image_index, [index_by_key[k] for k in keys]
    inputs = (copy_to_device(array, pixels.device) for array in arrays)
    outputs = network(normalize_pixels(pixels), *inputs)
    return _split_rows(HostCopy(*(output.float() for output in outputs)), captions)


def _split_rows(outputs: "HostCopy", captions: Sequence[Caption]) -> Iterator[DetectorOutput]:
    for binary, types, box, tokens, caption in zip(
        *outputs.wait_for_arrays(), captions, strict=True
    ):
        yield DetectorOutput(binary, types, box, tokens[: len(caption.words)].flatten())
