"""Reduce a caption to the words that the backbone can read, and detect other languages."""

import re
import unicodedata
from functools import cache, lru_cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from sgs.scoring.head.words import SelectedWords, split_words

MIN_LANGUAGE_MARGIN = 25.0
"""The log-likelihood by which another language must exceed English. Lists of foreign names in an
English caption rarely reach it."""
_URL = re.compile(r"\W*(https?://|www\.|[\w.-]+\.[a-z]{2,}/)", re.IGNORECASE)
_TAG = re.compile(r"\W*[#@]\w*[^\W\d]")
_REPOST_MARKERS = ("rt", "mt", "via", "cc", "h/t")
_TAG_SEPARATOR = re.compile(r"[#@_]|(?<=[a-z])(?=[A-Z\d])")


@lru_cache(maxsize=2**16)  # Captions repeat, and a run reads each again for its notes.
def clean_caption(caption: str) -> SelectedWords:
    """Drop URLs, symbols, repost markers, and the hashtags and mentions at either end.

    A tag within a sentence is one of its words, so only its sign is dropped. A caption that is not
    in English has no words.
    """
    # NFKC maps full-width and mathematical letters to plain ones.
    words = [unicodedata.normalize("NFKC", word) for word in split_words(caption)]
    indices = [i for i, w in enumerate(words) if any(map(str.isalnum, w)) and not _URL.match(w)]
    if "@" in "".join(words):
        indices = [i for i in indices if not _is_repost_marker(words, i)]
    if untagged := [i for i in indices if not _TAG.match(words[i])]:
        start = _find_sentence_start(words, indices, untagged[0])
        indices = [i for i in indices if start <= i <= untagged[-1]]
    for i in indices:
        if _TAG.match(words[i]):
            words[i] = _TAG_SEPARATOR.sub(" ", words[i]).strip()

    foreign = [i for i in indices if _is_other_script(words[i])]
    if 2 * sum(len(words[i]) for i in foreign) < sum(len(words[i]) for i in indices):
        indices = [i for i in indices if i not in foreign]
    selected = SelectedWords([words[i] for i in indices], indices)
    if {*foreign} & {*indices} or _is_other_language(selected.text):
        return SelectedWords([], [], is_english=False)
    return selected


def _is_repost_marker(words: list[str], index: int) -> bool:
    """Match "RT" or "via" before a mention, and that mention."""
    return any(
        words[start].lower().strip("(:") in _REPOST_MARKERS and words[start + 1].startswith("@")
        for start in (index - 1, index)
        if 0 <= start < len(words) - 1
    )


def _find_sentence_start(words: list[str], indices: list[int], first_untagged: int) -> int:
    """A tag before a lower-case word is the sentence's subject, as in "#Obama visits Cuba"."""
    is_continuation = words[first_untagged][0].islower() and first_untagged - 1 in indices
    return first_untagged - is_continuation


def _is_other_script(word: str) -> bool:
    letters = [] if word.isascii() else [character for character in word if character.isalpha()]
    return bool(letters) and not any("LATIN" in unicodedata.name(c, "") for c in letters)


def _is_other_language(text: str) -> bool:
    if not text:
        return False
    ranking = _load_identifier().rank(text.lower())
    language, log_likelihood = ranking[0]
    # "zxx" is the identifier's class for numbers and markup.
    return bool(language != "zxx" and log_likelihood - dict(ranking)["en"] > MIN_LANGUAGE_MARGIN)


@cache
def _load_identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE)
