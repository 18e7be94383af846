"""Falsify a caption by replacing its location word, its subject word or all its words."""

import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Words of one group may be true of the same photo, so a replacement comes from another group.
LOCATION_WORD_GROUPS = tuple(
    group.split()
    for group in (
        "beach ocean sea shore wave waves surf lake river water harbor pool",
        "slope slopes snow mountain mountains hill hillside",
        "street road sidewalk city highway intersection market town",
        "kitchen restaurant cafe bakery bar",
        "bedroom bed couch sofa room",
        "bathroom toilet shower",
        "office classroom library desk",
        "field park grass lawn yard garden farm court stadium pitch",
        "forest woods jungle",
        "airport station runway",
        "desert",
        "church temple",
        "hospital laboratory",
        "factory warehouse",
    )
)
SUBJECT_WORD_GROUPS = tuple(
    group.split()
    for group in (
        "man men guy boy boys gentleman businessman",
        "woman women lady girl girls bride",
        "baby toddler child children kid kids",
        "skier skiers snowboarder",
        "surfer surfers swimmer",
        "skateboarder skater cyclist",
        "player players batter pitcher catcher footballer",
        "chef cook baker",
        "soldier soldiers policeman firefighter",
        "doctor nurse surgeon",
    )
)


class CaptionEdit(NamedTuple):
    text: str
    positions: list[int]
    """The indices of the edited words in `text.split()`."""


def replace_word(
    caption: str, groups: Sequence[Sequence[str]], rng: np.random.Generator
) -> CaptionEdit | None:
    """Replace one word that is in `groups`; return None if the caption has none."""
    words = caption.split()
    stripped_words = [word.strip(string.punctuation) for word in words]
    vocabulary = {word for group in groups for word in group}
    matches = [i for i, word in enumerate(stripped_words) if word.lower() in vocabulary]
    matched_words = {stripped_words[i].lower() for i in matches}
    other_groups = [group for group in groups if matched_words.isdisjoint(group)]
    if not matches or not other_groups:
        return None
    position = int(rng.choice(matches))
    replacement = str(rng.choice(other_groups[rng.integers(len(other_groups))]))
    words[position] = words[position].replace(stripped_words[position], replacement)
    return CaptionEdit(" ".join(words), [position])


def replace_caption(other_caption: str) -> CaptionEdit:
    return CaptionEdit(other_caption, list(range(len(other_caption.split()))))
