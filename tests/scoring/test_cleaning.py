import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sgs.scoring.head.cleaning import clean_caption


@pytest.mark.parametrize(
    ("caption", "expected_text", "expected_indices"),
    [
        (
            "RT @desk: Fire in #Athens grows #news https://t.co/x",
            "Fire in Athens grows",
            [2, 3, 4, 5],
        ),
        ("#Obama visits Cuba via @AP", "Obama visits Cuba", [0, 1, 2]),
        ("#NewYork #Flood", "New York Flood", [0, 1]),
        ("#1 fan cheers pic.twitter.com/a1", "#1 fan cheers", [0, 1, 2]),
        ("Crowds in the square 北京 😀 ...", "Crowds in the square", [0, 1, 2, 3]),
        ("ＦＩＲＥ in the U.S.", "FIRE in the U.S.", [0, 1, 2, 3]),
        ("José Mourinho meets Erdoğan", "José Mourinho meets Erdoğan", [0, 1, 2, 3]),
        ("www.example.com !!!", "", []),
    ],
)
def test_an_english_caption_keeps_its_sentence(caption, expected_text, expected_indices):
    selection = clean_caption(caption)
    assert selection.is_english
    assert (selection.text, selection.indices) == (expected_text, expected_indices)


@pytest.mark.parametrize(
    "caption",
    [
        "एक आदमी मैदान में",
        "北京新闻 AP",
        "Фото",
        "Der Minister trat am Dienstag zurück",
        "Tarlada kameralı bir adam",
    ],
)
def test_another_language_has_no_words(caption):
    assert clean_caption(caption) == ([], [], False)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text() | st.sampled_from(["RT", "@a", "#b", "via", "http://c", "the"])))
def test_each_selected_word_has_an_index_into_the_caption(parts):
    words, indices, _ = clean_caption(caption := " ".join(parts))
    assert len(words) == len(indices)
    assert indices == sorted(set(indices) & set(range(len(caption.split()))))
