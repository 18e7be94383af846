"""Pretrained models, by Hugging Face name or from a local directory.

A default model is downloaded at its commit in PINNED_COMMITS, and any other model at the commit
that the cache already has, so that a model's files stay at one revision. Loaders receive a complete
local directory, and never use the network themselves.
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
"""Part of the store key of the built-in plugins' outputs. Version 1 accepted incomplete caches."""

PINNED_COMMITS = {
    "bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam-vit-base": "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "laion/CLIP-ViT-B-32-laion2B-s34B-b79K": "1a25a446712ba5ee05982a381eed697ef9b435cf",
    "roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
PINNED_COMMITS["google-bert/bert-base-uncased"] = PINNED_COMMITS["bert-base-uncased"]
PINNED_COMMITS["FacebookAI/roberta-base"] = PINNED_COMMITS["roberta-base"]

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
    """Raise InputError if `tokenizer` has only special tokens, as it does without its files."""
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
        return Path(str(hf_hub_download(name, filename, revision=_get_commit(name))))


def find_model_file(name: str, filename: str, *, download: bool = True) -> Path | None:
    """Return the local path of an optional file, or None if it is absent or cannot be downloaded.

    Unlike `resolve_model_file`, this does not retry when the hub is unreachable.
    """
    if Path(name).is_dir() or Path(name).is_absolute():
        return path if (path := Path(name, filename)).is_file() else None
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    clamp_timeouts()
    with suppress(InputError), convert_loader_errors(name):
        commit = _get_commit(name)
        cached = try_to_load_from_cache(name, filename, revision=commit)
        if isinstance(cached, str):
            return Path(cached)
        if cached is not None or not download:  # The cache records the files that a commit lacks.
            return None
        with suppress(RemoteEntryNotFoundError):  # One request, which raises if it cannot connect.
            url = hf_hub_url(name, filename, revision=commit)
            get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return resolve_model_file(name, filename)
    return None


def download_data(repository: str, filename: str, directory: Path) -> None:
    from huggingface_hub import hf_hub_download

    clamp_timeouts()
    hf_hub_download(repository, filename, repo_type="dataset", local_dir=directory)


def get_revision(name: str) -> str:
    """Return a model's commit on the hub, or the hash of a local file or directory."""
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
    """Download the files that match `patterns`, and return the snapshot's directory.

    The client caches each commit's file list, and checks the snapshot against it offline.
    """
    from huggingface_hub import snapshot_download

    clamp_timeouts()
    with convert_loader_errors(name):
        directory = snapshot_download(
            name,
            revision=_get_commit(name),
            allow_patterns=list(patterns),
            ignore_patterns=list(EXPORTED_FILES),
        )
    return Path(str(directory))


def _get_commit(name: str) -> str | None:
    """Return the model's pinned commit, else its cached commit, else None."""
    if name in PINNED_COMMITS:
        return PINNED_COMMITS[name]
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
