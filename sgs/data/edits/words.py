"""Make a caption false by replacing its place, its subject or all of it."""

import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Words of one group may be true of the same photo, so a replacement comes from another group.
PLACES = tuple(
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
SUBJECTS = tuple(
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


class Edit(NamedTuple):
    text: str
    positions: list[int]
    """The whitespace words of `text` that are false."""


def replace_word(
    caption: str, groups: Sequence[Sequence[str]], rng: np.random.Generator
) -> Edit | None:
    """Replace one word that is in `groups`; return None if the caption has none."""
    words = caption.split()
    bare = [word.strip(string.punctuation) for word in words]
    known = {word for group in groups for word in group}
    found = [i for i, word in enumerate(bare) if word.lower() in known]
    present = {bare[i].lower() for i in found}
    others = [group for group in groups if present.isdisjoint(group)]
    if not found or not others:
        return None
    position = int(rng.choice(found))
    replacement = str(rng.choice(others[rng.integers(len(others))]))
    words[position] = words[position].replace(bare[position], replacement)
    return Edit(" ".join(words), [position])


def replace_caption(other_caption: str) -> Edit:
    return Edit(other_caption, list(range(len(other_caption.split()))))
