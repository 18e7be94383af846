"""Parse and validate the values of `fake_cls`."""

from functools import cache

from hammer.config import TYPES
from sgs.base.errors import InputError, suggest_name
from sgs.config.fields import Dataset
from sgs.data.presets import PRESETS

PRISTINE = "orig"
SCENE_MISMATCH = "scene_mismatch"
GENERATED_IMAGE = "generated_image"
UNTYPED_CLASSES = ("fake", "miscaptioned", "out_of_context", GENERATED_IMAGE)
"""Fakes whose manipulation types, box and words are not annotated."""
FAKE_CLASSES = (*TYPES, SCENE_MISMATCH, *UNTYPED_CLASSES)
ALIASES = {
    **dict.fromkeys(["real", "authentic", "pristine"], PRISTINE),
    **dict.fromkeys(["manipulated", "falsified"], "fake"),
}


@cache
def parse_class(label: str, dataset: Dataset) -> str:
    """Return the canonical spelling of a `fake_cls`."""
    parts = {ALIASES.get(part.strip(), part.strip()) for part in label.lower().split("&")}
    if dataset == "dgm4plus":
        # Its labels describe the caption alone: every image is a scene mismatch.
        parts = (parts - {"origin"}) | {SCENE_MISMATCH}
    if parts == {PRISTINE}:
        return PRISTINE
    if parts == {"origin"}:
        raise InputError(
            "fake_cls 'origin' is DGM4+'s label for a scene mismatch with a truthful caption: set "
            "`dataset=dgm4plus`. Pristine photos are 'orig'."
        )
    if PRISTINE in parts:
        raise InputError(f"fake_cls {label!r} in a {dataset} file is both pristine and fake.")
    if unknown := parts.difference(FAKE_CLASSES):
        raise InputError(f"unknown fake_cls {label[:80]!r}. {_suggest_class(min(unknown))}")
    return "&".join(name for name in FAKE_CLASSES if name in parts)


def is_known_class(label: str, dataset: Dataset) -> bool:
    try:
        parse_class(label, dataset)
    except InputError:
        return False
    return True


def _suggest_class(name: str) -> str:
    if name in PRESETS["samm"].labels:
        return "It is a label of SAMM: set `dataset=samm`."
    return (
        f"{suggest_name(name, [PRISTINE, *FAKE_CLASSES])} Map other labels with "
        "`val_file.labels={LABEL: real, LABEL: fake}`."
    )
