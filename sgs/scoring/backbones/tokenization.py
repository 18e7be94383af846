"""The backbones' tokenizers. Importing this does not import torch."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import Any, Protocol

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, models, normalizers

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.scoring.backbones.towers import read_tower_options

BATCH_SIZE = 4096
GEMMA_VOCABULARY_SIZE = 256_000
GEMMA_TURN_TOKENS = ("<start_of_turn>", "<end_of_turn>")
"""SigLIP 2's special tokens that SentencePiece would match in a text."""


def escape_special_token(token: str) -> str:
    """Return `token` with a space after its first character, so that it is tokenized as text."""
    return f"{token[0]} {token[1:]}"


def disable_special_tokens(tokenizer: Tokenizer) -> None:
    """Make `tokenizer` encode a special token in its input, such as `<eos>`, as ordinary text."""
    tokenizer.encode_special_tokens = True
    if isinstance(tokenizer.model, models.Unigram):  # It matches them as pieces of its vocabulary.
        added_tokens = tokenizer.get_added_tokens_decoder().values()
        steps = [tokenizer.normalizer] if tokenizer.normalizer else []
        steps += _build_escapes(token.content for token in added_tokens if token.special)
        tokenizer.normalizer = normalizers.Sequence(steps)


def _build_escapes(tokens: Iterable[str]) -> list[Any]:
    return [normalizers.Replace(token, escape_special_token(token)) for token in tokens]


# All these models were trained on lower case, but SigLIP 2's files do not convert to it.
_NORMALIZER = normalizers.Sequence([normalizers.Lowercase(), *_build_escapes(GEMMA_TURN_TOKENS)])


class TextTokenizer(Protocol):
    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text in lower case. The ids include no special token."""

    def get_token_id(self, token: str) -> int | None: ...


class JsonTokenizer:
    """Reads a `tokenizer.json`."""

    def __init__(self, path: Path) -> None:
        try:
            self._tokenizer = Tokenizer.from_buffer(path.read_bytes())
        except ValueError as error:
            raise InputError(f"{path} is not a valid tokenizer: {error}") from error
        # A tokenizer is saved with the settings of its last call.
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        disable_special_tokens(self._tokenizer)

    def encode_texts(self, texts: Sequence[str], *, special: bool = False) -> list[list[int]]:
        """Return each text's token ids; with `special`, including the start and end tokens."""
        normalized = list(map(_NORMALIZER.normalize_str, texts))
        encodings = self._tokenizer.encode_batch_fast(normalized, add_special_tokens=special)
        return [encoding.ids for encoding in encodings]

    def get_token_id(self, token: str) -> int | None:
        token_id: int | None = self._tokenizer.token_to_id(token)
        return token_id


class SentencePieceTokenizer:
    """Reads a `tokenizer.model`: for SigLIP 2, in a tenth of the JSON file's time and memory."""

    def __init__(self, path: Path) -> None:
        try:
            self._processor = SentencePieceProcessor(str(path))
        except (RuntimeError, OSError) as error:
            raise InputError(f"{path} is not a valid tokenizer: {error}") from error

    def encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        normalized = list(map(_NORMALIZER.normalize_str, texts))
        ids: list[list[int]] = self._processor.encode(normalized, num_threads=1)
        return ids

    def get_token_id(self, token: str) -> int | None:
        token_id = self._processor.piece_to_id(token)
        return None if self._processor.is_unknown(token_id) else token_id


def load_tokenizer(model: str) -> TextTokenizer:
    """Return the tokenizer of `model`, from SentencePiece's file if the model has Gemma's."""
    _, _, text_options = read_tower_options(model)
    is_gemma = text_options.get("vocab_size") == GEMMA_VOCABULARY_SIZE
    # A copy that transformers saved has only the JSON file.
    path = hub.find_model_file(model, "tokenizer.model") if is_gemma else None
    path = path or hub.resolve_model_file(model, "tokenizer.json")
    return _read_tokenizer(path.absolute(), path.stat().st_mtime_ns)


def detect_truncated_texts(model: str, texts: Iterable[str]) -> Iterator[bool]:
    """Yield, for each text, whether it has more tokens than the text tower of `model` reads."""
    model_type, _, text_options = read_tower_options(model)
    special_token_count = 2 if model_type == "clip" else 1  # SigLIP has no start token.
    max_token_count = text_options["max_position_embeddings"] - special_token_count
    tokenizer = load_tokenizer(model)
    for batch in batched(texts, BATCH_SIZE):
        yield from (len(ids) > max_token_count for ids in tokenizer.encode_texts(batch))


@lru_cache(maxsize=2)
def _read_tokenizer(path: Path, modification_time_ns: int) -> TextTokenizer:
    """Read a tokenizer file. `modification_time_ns` only extends the cache key."""
    return JsonTokenizer(path) if path.suffix == ".json" else SentencePieceTokenizer(path)
