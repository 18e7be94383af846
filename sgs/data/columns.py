"""Read a `val_file` entry's rows under the record's field names."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from sgs.base.errors import InputError
from sgs.config.data import DataEntry, normalize_label
from sgs.config.fields import Dataset
from sgs.data.classes import is_known_class
from sgs.data.presets import PRESETS, get_preset
from sgs.data.record import is_missing, parse_id
from sgs.data.tables import LocatedRow, MissingColumnsError, normalize_column_name, read_table

LABEL_FIELDS = {"fake_cls", "fake_image_box", "fake_text_pos"}
KNOWN_FIELDS = {"", "id", "image", "mtcnn_boxes", *LABEL_FIELDS}
MIN_TYPO_RATIO = 0.84
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
SYNONYMS = {
    **dict.fromkeys(["fake_box", "fake_bbox"], "fake_image_box"),
    **dict.fromkeys(["fake_text_position", "fake_text_positions"], "fake_text_pos"),
}


def read_entry_rows(
    entry: DataEntry,
    dataset: Dataset,
    root: Path,
    notes: list[str],
    kept_columns: Collection[str] = (),
) -> list[LocatedRow]:
    """Return the rows after the preset's and the entry's `columns` and `labels` are applied.

    A note is appended to `notes` if the file has a `label` column that cannot be interpreted.
    A column that is mapped to a field is removed, unless it is one of `kept_columns`.
    """
    preset = get_preset(dataset)
    columns, labels = {**preset.columns, **entry.columns}, {**preset.labels, **entry.labels}
    template = columns.pop("image") if PLACEHOLDER.search(columns.get("image", "")) else None
    columns = {field: normalize_column_name(name) for field, name in columns.items()}
    image_columns = PLACEHOLDER.findall(template) if template else [columns.get("image", "image")]
    image_columns = list(map(normalize_column_name, image_columns))
    try:
        rows = read_table(entry.path, image_columns)
    except MissingColumnsError as error:
        raise InputError(f"{error} {_suggest_mapping(error.found)}") from error
    if preset.expand_rows:
        rows = preset.expand_rows(rows, root)
    field_names = list(
        dict.fromkeys(key for _, row in rows if isinstance(row, dict) for key in row)
    )
    for column in (*image_columns, *columns.values()):
        if field_names and column not in field_names:
            raise _create_field_error(entry.path, column, field_names)
    if "fake_cls" not in {*columns, *field_names} and "label" in field_names:
        if labels or _has_class_labels(rows, dataset):
            columns["fake_cls"] = "label"
        else:
            notes += _describe_ignored_labels(entry.path, rows)
    elif entry.labels and field_names and columns.get("fake_cls", "fake_cls") not in field_names:
        raise _create_field_error(entry.path, "fake_cls", field_names)
    mapped = rows
    if columns or labels or template:
        mapped = [(location, _map_row(row, columns, labels, template)) for location, row in rows]
    _check_fields(entry.path, mapped, set(image_columns))
    for column in set(kept_columns).intersection(columns.values()):
        for (_, row), (_, mapped_row) in zip(rows, mapped, strict=True):
            if isinstance(row, dict):
                mapped_row.setdefault(column, row.get(column))
    return mapped


def map_label(label: object, labels: Mapping[str, str]) -> object:
    """Map `label` as a whole if `labels` has it, or else each of its `&`-separated parts."""
    if (name := normalize_label(label)) in labels or "&" not in name:
        return labels.get(name, label)
    return "&".join(labels.get(normalize_label(part), part) for part in name.split("&"))


def _describe_ignored_labels(path: Path, rows: Sequence[LocatedRow]) -> list[str]:
    cells = (row.get("label") for _, row in rows if isinstance(row, dict))
    values = sorted({normalize_label(cell) for cell in cells if cell is not None} - {""})
    note = (
        f"The rows of {path} are unlabelled, because its `label` values "
        f"({_format_fields(values[:5])}) do not say which rows are fake. Map them, as in "
        "`val_file.labels={0: real, 1: fake}`."
    )
    return [note] if values else []


def _has_class_labels(rows: Sequence[LocatedRow], dataset: Dataset) -> bool:
    """Return whether the `label` column names classes. 0 and 1 do not: either could be fake."""
    values = {row.get("label") for _, row in rows if _has_text_label(row)}
    return any(is_known_class(value, dataset) for value in values if value)


def _has_text_label(row: object) -> bool:
    return isinstance(row, dict) and isinstance(row.get("label"), str)


def _map_row(
    row: object, columns: Mapping[str, str], labels: Mapping[str, str], image_template: str | None
) -> object:
    if not isinstance(row, dict):
        return row
    mapped = {key: value for key, value in row.items() if key not in columns.values()}
    mapped |= {field: row.get(column) for field, column in columns.items()}
    if "text" in columns:
        mapped.pop("caption", None)  # `parse_record` would use it in place of an empty `text`.
    if "fake_cls" in mapped:
        mapped["fake_cls"] = map_label(mapped["fake_cls"], labels)
    if image_template:
        mapped["image"] = _fill_template(image_template, row)
    return mapped


def _fill_template(template: str, row: Mapping[str, object]) -> str | None:
    """Replace each `{column}` with its cell; return None if one of those cells is empty."""
    cells = {name: row.get(normalize_column_name(name)) for name in PLACEHOLDER.findall(template)}
    if any(is_missing(cell) or cell == "" for cell in cells.values()):
        return None
    return PLACEHOLDER.sub(lambda match: str(parse_id(cells[match[1]])), template)


def _create_field_error(path: Path, column: str, field_names: Collection[str]) -> InputError:
    return InputError(
        f"{path} has no `{column}` field. Its fields are: {_format_fields(field_names)}. "
        + _suggest_mapping(field_names)
    )


def _suggest_mapping(field_names: Collection[str]) -> str:
    names = [name for name, p in PRESETS.items() if p.signature and p.signature <= set(field_names)]
    preset = f"They match a preset: set `dataset={names[0]}`. " if names else ""
    return preset + "To map them: `val_file.columns={image: NAME, text: NAME, fake_cls: NAME}`."


def _format_fields(names: Collection[str]) -> str:
    return ", ".join(name[:40] for name in [*filter(None, names)][:40]) or "none"


def _check_fields(path: Path, rows: Sequence[LocatedRow], image_columns: set[str]) -> None:
    """Refuse a caption or label under another name, which would otherwise be read as absent."""
    key_sets = {frozenset(row) for _, row in rows if isinstance(row, dict)}
    for row_keys in key_sets:
        absent_labels = LABEL_FIELDS - row_keys
        for key in sorted(row_keys - KNOWN_FIELDS):
            name = SYNONYMS.get(key, key)
            if expected := difflib.get_close_matches(name, absent_labels, 1, MIN_TYPO_RATIO):
                raise InputError(
                    f"{path} has a field {key!r}, but no {expected[0]!r}. Rename it, or add an "
                    f"empty {expected[0]!r} if it means something else."
                )
    keys = set[str]().union(*key_sets)
    if not keys & {"text", "caption"} and (unknown := keys - KNOWN_FIELDS - image_columns):
        raise InputError(
            f"{path} has no `text` field, but has: {_format_fields(sorted(unknown))}. Name the "
            "captions with `val_file.columns.text=NAME`, or add an empty `text` if there are none."
        )
