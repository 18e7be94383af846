"""The value types and shorthands that config sections share."""

import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

Dataset = Literal["dgm4", "dgm4plus", "verite", "samm", "newsclippings", "cosmos", "custom"]
Precision = Literal["exact", "fast"]
CueKind = Literal["picture", "caption"]  # Picture cues may supply a box; caption cues mark words.
Count = Annotated[int, Field(gt=0)]
Weight = Annotated[float, Field(ge=0, le=1000)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
OMIT_IF_EMPTY = Field(exclude_if=operator.not_)  # So that an unused key is not in a run's hash.


def wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def wrap_in_optional_list(value: Any) -> Any:
    """Wrap a single value in a list, and convert None to an empty list."""
    return [] if value is None else wrap_in_list(value)


def expand_string(key: str) -> BeforeValidator:
    """Return a validator that converts a string or path to `{key: value}`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str | Path) else value)


def expand_boolean(value: Any) -> Any:
    """Convert `true` to a section with default values, and `false` to None."""
    return {} if value is True else None if value is False else value


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    ignored_keys: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def prepare_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keys of a config file that this section validates."""
        return {key: value for key, value in values.items() if key not in cls.ignored_keys}
