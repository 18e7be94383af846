import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgs.config import ModelConfig
from sgs.detectors.base import TokenizerSpec

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tokenizer():
    return TokenizerSpec.from_config(ModelConfig()).build_tokenizer()


def test_pieces_map_to_whitespace_words(tokenizer):
    (caption,) = tokenizer(['A well-known man , "wins" 12%'])
    assert caption.tokenizer_words.tolist() == [0, 1, 2, 3, 4, 5, 6]
    assert caption.words.tolist() == [0, 1, 1, 2, 4, 5, 5]


@pytest.mark.parametrize(
    ("text", "ids", "cut"),
    [("", 1, False), ("a " * 50, 51, False), ("a " * 51, 51, True), ("$" * 200, 127, True)],
)
def test_lengths(tokenizer, text, ids, cut):
    (caption,) = tokenizer([text])
    assert (len(caption.ids), caption.cut) == (ids, cut)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text(alphabet="ab İΣé李-/,.'%<>\t\n\u00a0\u200b1", max_size=30))
def test_a_word_has_the_pieces_that_it_has_alone(tokenizer, text):
    whole, *alone = tokenizer([text, *text.split()])
    assert whole.words.tolist() == [i for i, word in enumerate(alone) for _ in word.words]
