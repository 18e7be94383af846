"""Pretrained models, by Hugging Face name or from a local directory.

Every download is pinned to the commit that the cache already has, so that a model's files stay at
one revision. Loaders receive a complete local directory, and never use the network themselves.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sgs.base.errors import InputError
from sgs.base.files import hash_file

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # Offline, one message is enough.

LOADER_VERSION = 2
"""Part of the key of outputs from `load`'s models. Version 1 accepted incomplete caches."""

MAX_TIMEOUT_SECONDS = 86_400
METADATA_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
SAFETENSORS_FILES = ("model.safetensors", "model-*.safetensors", "*/model.safetensors")
PICKLE_FILES = ("pytorch_model*.bin", "*/pytorch_model.bin")
EXPORTED_FILES = ("onnx/*", "openvino/*", "coreml/*")


def load_pretrained(cls: Any, name: str, **options: Any) -> Any:
    """Return a transformers tokenizer or processor, or a model whose weights are cached."""
    directory = resolve_model_directory(name, include_weights=False)
    with convert_loader_errors(name):
        loaded = cls.from_pretrained(directory, **options)
    check_tokenizer(getattr(loaded, "tokenizer", loaded), name)
    return loaded


def load_pretrained_model(cls: Any, name: str, **options: Any) -> Any:
    """Load a transformers model strictly: by default, missing weights become random ones."""
    resolve_model_directory(name)
    network, report = load_pretrained(cls, name, output_loading_info=True, **options)
    # No caller uses a pooler, and many checkpoints have none.
    if missing := sorted(key for key in report["missing_keys"] if "pooler." not in key):
        raise InputError(
            f"Cannot load the model {name!r} as a {type(network).__name__}: it lacks "
            f"{len(missing)} weights, such as {missing[0]}. Was it made for another task?"
        )
    return network


def check_tokenizer(tokenizer: Any, name: str) -> None:
    """Without its files, transformers builds a tokenizer that has only special tokens."""
    if hasattr(tokenizer, "vocab_size") and tokenizer.vocab_size <= len(tokenizer.all_special_ids):
        raise _create_load_error(name, "its tokenizer files are missing.")


def resolve_model_directory(name: str, *, include_weights: bool = True) -> Path:
    """Return a directory with all of a model's configuration and tokenizer files, and weights."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if Path(name).is_dir():
        return Path(name)
    directory = _download_files(name, METADATA_FILES)
    if include_weights:
        _download_files(name, SAFETENSORS_FILES)
        if not any(directory.glob("model*.safetensors")):
            _download_files(name, PICKLE_FILES)
    return directory


def resolve_model_file(name: str, filename: str) -> Path:
    """Return the local path of one of a model's files."""
    if Path(name).is_dir():
        if not (path := Path(name, filename)).is_file():
            raise InputError(f"The model directory {name} has no {filename}.")
        return path
    from huggingface_hub import hf_hub_download

    clamp_timeouts()
    with convert_loader_errors(name):
        return Path(str(hf_hub_download(name, filename, revision=_get_cached_commit(name))))


def download_data(repository: str, filename: str, directory: Path) -> None:
    from huggingface_hub import hf_hub_download

    clamp_timeouts()
    hf_hub_download(repository, filename, repo_type="dataset", local_dir=directory)


def get_revision(name: str) -> str:
    """Identify a model's weights: the hub's commit, or a hash of a local file or directory."""
    if Path(name).is_file():
        return hash_file(Path(name))
    if not Path(name).is_dir():
        return resolve_model_file(name, "config.json").parent.name
    digests = [hash_file(path) for path in sorted(Path(name).rglob("[!.]*")) if path.is_file()]
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def clamp_timeouts() -> None:
    """Limit the hub client's timeouts, which come from the environment, to MAX_TIMEOUT_SECONDS.

    httpcore2 2.19 passes them to `epoll_wait`, whose argument overflows above 24 days.
    """
    from huggingface_hub import constants

    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), MAX_TIMEOUT_SECONDS))


@contextmanager
def convert_loader_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's HTTP errors and the loaders' share no base class.
        raise _create_load_error(name, str(error).strip().partition("\n")[0]) from error


def _download_files(name: str, patterns: Sequence[str]) -> Path:
    """The client caches each commit's file list, and checks the snapshot against it offline."""
    from huggingface_hub import snapshot_download

    clamp_timeouts()
    with convert_loader_errors(name):
        directory = snapshot_download(
            name,
            revision=_get_cached_commit(name),
            allow_patterns=list(patterns),
            ignore_patterns=list(EXPORTED_FILES),
        )
    return Path(str(directory))


def _get_cached_commit(name: str) -> str | None:
    from huggingface_hub import resolve_revision
    from huggingface_hub.errors import RevisionResolutionError

    with suppress(RevisionResolutionError):
        return resolve_revision(name, local_files_only=True).resolved
    return None


def _create_load_error(name: str, reason: str) -> InputError:
    return InputError(
        f"Cannot load the model {name!r}: {reason}\n"
        "Run `sgs prepare` while online, or copy the model into a local directory and pass that "
        "directory as its name."
    )
