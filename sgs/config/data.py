"""The keys that choose and read records."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from sgs.config.fields import (
    OMIT_IF_EMPTY,
    Count,
    Dataset,
    Section,
    UserPath,
    expand_string,
    wrap_in_list,
)
from sgs.config.perturbation import Perturbation

RECORD_FIELDS = ("id", "image", "text", "fake_cls", "fake_image_box", "fake_text_pos")


def normalize_label(value: Any) -> str:
    """Return a label as lower-case text, so that `True` equals `true` and `1.0` equals `1`."""
    return str(value).strip().lower().removesuffix(".0")


Label = Annotated[str, BeforeValidator(normalize_label)]


class Split(Section):
    """One part of a seeded partition that keeps each news item's rows together."""

    part: Literal["tune", "test"]
    tune_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    seed: int = 0


class DataEntry(Section):
    path: UserPath
    dataset: Dataset | None = None
    data_root: UserPath | None = None
    columns: dict[str, str] = {}  # From a record's field to a column or a `{column}` template.
    labels: dict[Label, Label] = {}  # From the file's label to a `fake_cls`.
    only: Annotated[list[Label], BeforeValidator(wrap_in_list)] | None = None
    split: Annotated[Split, expand_string("part")] | None = None
    skip_missing: bool = False  # Whether to leave out the rows whose image file does not exist.

    @field_validator("columns")
    @classmethod
    def _orient_columns(cls, columns: Mapping[str, str]) -> dict[str, str]:
        """Also accept the mapping from the file's columns to fields, as pandas' `rename` has it."""
        for mapping in (dict(columns), {field: column for column, field in columns.items()}):
            if len(mapping) == len(columns) and mapping.keys() <= set(RECORD_FIELDS):
                return mapping
        raise ValueError(f"each key must be one of {', '.join(RECORD_FIELDS)}")


DataEntries = Annotated[
    list[Annotated[DataEntry, expand_string("path")]], BeforeValidator(wrap_in_list)
]


class DataConfig(Section):
    """Shared by testing and training."""

    val_file: DataEntries = []
    data_root: UserPath | None = None
    dataset: Dataset | None = None
    limit: Count | None = None
    dataset_division: Count | None = None
    check_labels: bool = True
    perturb: Annotated[Perturbation | None, OMIT_IF_EMPTY] = None
