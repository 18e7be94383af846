"""Read a config's data files, and report all their errors together."""

import hashlib
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, compress
from pathlib import Path
from typing import Any

from sgs.base.errors import InputError, collect_errors, raise_problems
from sgs.base.files import map_files
from sgs.base.text import escape_controls
from sgs.config.data import DataConfig, DataEntry, Split
from sgs.config.fields import Dataset
from sgs.data.classes import parse_class
from sgs.data.columns import map_label, read_entry_rows
from sgs.data.dgm4plus import (
    describe_class_counts,
    find_origin_file,
    get_file_name,
    select_new_origin_rows,
)
from sgs.data.groups import assign_record_groups
from sgs.data.images import identify_image
from sgs.data.layout import (
    check_image_files,
    get_dataset,
    has_image_file,
    infer_data_root,
    resolve_directory,
)
from sgs.data.presets import get_preset
from sgs.data.record import ReadSummary, Record, parse_record
from sgs.data.slices import (
    add_slice_values,
    check_columns,
    check_slice_counts,
    list_file_columns,
    match_filters,
    name_entries,
)
from sgs.data.tables import LocatedRow

SKIP_HINT = " To leave their rows out, set `skip_missing: true` in the file's entry."

type LocatedRecord = tuple[str, Record]


@dataclass
class _EntryRows:
    entry: DataEntry
    dataset: Dataset
    image_root: Path
    rows: list[LocatedRow]


def read_records(
    config: DataConfig,
    entries: Sequence[DataEntry] | None = None,
    *,
    require_images: bool = True,
    slices: Sequence[str] = (),
    where: Mapping[str, Sequence[str]] | None = None,
) -> list[Record]:
    """Return the records of `entries`, by default `val_file`, in order, and print any notes.

    With `require_images`, every returned record's image file exists. `slices` and `where` are the
    config's keys of those names.
    """
    entries = config.val_file if entries is None else entries
    if not entries:
        raise InputError("No data to read: set `val_file` to a JSON, CSV or Parquet file.")
    entries = [resolve_directory(entry, config) for entry in entries]
    problems: list[str] = []
    summary = ReadSummary(files=[entry.path for entry in entries])
    entry_paths = {entry.path.resolve() for entry in entries}
    columns = list(dict.fromkeys([*slices, *(where or ())]))
    tables = [_read_entry(e, entry_paths, config, columns, summary, problems) for e in entries]
    selections = _select_records(tables, config, columns, summary, problems)
    if columns and not problems and any(selections):
        rows = (row for table in tables for _, row in table.rows if isinstance(row, dict))
        file_columns = {name for row in rows for name in row}
        check_columns("slices", slices, file_columns)
        check_columns("where", where or (), file_columns)
        matches = iter(match_filters([r for part in selections for _, r in part], where or {}))
        selections = [[pair for pair in part if next(matches)] for part in selections]
    total = sum(map(len, selections))
    record_count = min(total // (config.dataset_division or 1), config.limit or total)
    records: list[Record] = []
    for table, located in zip(tables, selections, strict=True):
        kept = located[: record_count - len(records)]
        checked = kept if require_images else [pair for pair in kept if has_image_file(pair[1])]
        problems += check_image_files(table.entry.path, table.image_root, checked, SKIP_HINT)
        records += [record for _, record in kept]
    raise_problems(list(dict.fromkeys(problems)))
    if not records:
        names = ", ".join(str(entry.path) for entry in entries)
        raise InputError(f"There are no records to evaluate in {names}: the split is empty.")
    check_slice_counts(records, slices)
    summary.notes = list(dict.fromkeys(summary.notes))
    for note in summary.notes:
        print(escape_controls(note), file=sys.stderr)
    return _clear_unannotated_labels(records)


def _read_entry(
    entry: DataEntry,
    entry_paths: set[Path],
    config: DataConfig,
    columns: Sequence[str],
    summary: ReadSummary,
    problems: list[str],
) -> _EntryRows:
    dataset = get_dataset(entry, config)
    try:
        root = entry.data_root or config.data_root or infer_data_root(entry.path, dataset)
        rows = read_entry_rows(entry, dataset, root, summary.notes, list_file_columns(columns))
        origin_file = find_origin_file(entry.path) if dataset == "dgm4plus" else None
        if origin_file and origin_file.resolve() not in entry_paths:
            origin_entry = entry.model_copy(update={"path": origin_file})
            rows += _read_origin_rows(origin_entry, root, rows, summary)
        return _EntryRows(entry, dataset, root, rows)
    except InputError as error:
        is_absent = dataset == "dgm4" and not entry.path.parent.exists()
        hint = " `sgs prepare --dgm4 ROOT` downloads DGM4; or set `val_file` to your own data."
        problems.append(f"{error}{hint if is_absent else ''}")
        return _EntryRows(entry, dataset, entry.path.parent, [])


def _read_origin_rows(
    entry: DataEntry, root: Path, main_rows: Sequence[LocatedRow], summary: ReadSummary
) -> list[LocatedRow]:
    """Return the rows of the second DGM4+ file, unless `main_rows` has them already."""
    rows = read_entry_rows(entry, "dgm4plus", root, summary.notes)
    if rows := select_new_origin_rows(rows, main_rows):
        summary.files.append(entry.path)
    return [(f"{location} of {entry.path}", row) for location, row in rows]


def _select_records(
    tables: Sequence[_EntryRows],
    config: DataConfig,
    columns: Sequence[str],
    summary: ReadSummary,
    problems: list[str],
) -> list[list[LocatedRecord]]:
    """Parse each entry's rows with `columns`, and apply its `only`, `split` and `skip_missing`."""
    lengths = {table.entry.path: len(table.rows) for table in tables}
    offsets = dict(zip(lengths, accumulate(lengths.values(), initial=0), strict=False))
    selections = []
    dgm4plus_classes: dict[int, str | None] = {}  # By row, as entries may share a file.
    entry_names = name_entries([table.entry.path for table in tables])
    for table, entry_name in zip(tables, entry_names, strict=True):
        entry, only = table.entry, None
        with collect_errors(problems):
            only = _parse_only_classes(entry, table.dataset)
        parse_row = partial(
            parse_record,
            root=f"{table.image_root.absolute()}/",
            dataset=table.dataset,
            check_labels=config.check_labels,
            row_offset=offsets[entry.path],
            row_count=sum(lengths.values()),
            read_summary=summary,
        )
        locations, records = _parse_rows(table, parse_row, only, problems)
        if columns:
            rows = [table.rows[record.source_index - offsets[entry.path]][1] for record in records]
            records = add_slice_values(records, rows, entry_name, columns)
        if table.dataset == "dgm4plus":
            dgm4plus_classes |= {record.source_index: record.fake_cls for record in records}
        located = list(zip(locations, _clear_unannotated_labels(records), strict=True))
        if entry.split:
            located = list(compress(located, _select_split(records, entry.split)))
        if only is not None:
            located = [pair for pair in located if pair[1].fake_cls in only]
        if entry.skip_missing:
            located = _skip_missing_images(table, located, summary, problems)
        selections.append(located)
    if dgm4plus_classes:
        summary.notes.append(describe_class_counts(dgm4plus_classes.values()))
    return selections


def _parse_rows(
    table: _EntryRows,
    parse_row: Callable[[Any, int], Record],
    only: set[str] | None,
    problems: list[str],
) -> tuple[list[str], list[Record]]:
    """Return the locations and the records. An invalid row is ignored if `only` drops it."""
    locations, records = [], []
    errors: dict[str, list[str]] = {}
    dropped_errors: dict[str, list[str]] = {}
    for index, (location, row) in enumerate(table.rows):
        try:
            records.append(parse_row(row, index))
            locations.append(location)
        except InputError as error:
            is_dropped = only is not None and _get_class(row, table.dataset) not in only
            (dropped_errors if is_dropped else errors).setdefault(str(error), []).append(location)
    if only is not None and not errors and not any(r.fake_cls in only for r in records):
        errors = dropped_errors  # They explain why nothing is selected, as with unmapped labels.
    for message, (location, *others) in errors.items():
        more = f" (and {len(others):,} more)" if others else ""
        problems.append(f"{table.entry.path}, {location}{more}: {message}")
    return locations, records


def _get_class(row: object, dataset: Dataset) -> str | None:
    """Return the row's canonical `fake_cls`, or None if it has no valid one."""
    with suppress(InputError):
        if isinstance(row, dict):
            return parse_class(str(row.get("fake_cls")), dataset)
    return None


def _skip_missing_images(
    table: _EntryRows, located: list[LocatedRecord], summary: ReadSummary, problems: list[str]
) -> list[LocatedRecord]:
    """Return the records whose image exists. If none does, the image root is probably wrong."""
    kept = [pair for pair in located if has_image_file(pair[1])]
    if not kept:
        problems += check_image_files(table.entry.path, table.image_root, located)
    elif skipped_count := len(located) - len(kept):
        summary.skipped_missing_count += skipped_count
        summary.notes.append(
            f"`skip_missing` left out {skipped_count:,} of {len(located):,} rows of "
            f"{table.entry.path}, whose images are missing."
        )
    return kept


def _clear_unannotated_labels(records: list[Record]) -> list[Record]:
    """Mark every box as unannotated if some fake's box is, and no record has a box; words too.

    Otherwise the mean IoU would cover only rows without a box, and predicting none would score 100.
    """
    labelled = [record for record in records if record.fake_cls is not None]
    cleared: dict[str, Any] = {}
    for name in ("box", "word_positions"):
        values = {getattr(record, name) for record in labelled}
        if values == {None, ()}:
            cleared[name] = None
    return [replace(record, **cleared) for record in records] if cleared else records


def _parse_only_classes(entry: DataEntry, dataset: Dataset) -> set[str] | None:
    if entry.only is None:
        return None
    labels = {**get_preset(dataset).labels, **entry.labels}
    try:
        return {parse_class(str(map_label(name, labels)), dataset) for name in entry.only}
    except InputError as error:
        raise InputError(f"`only` of {entry.path}: {error}") from error


def _select_split(records: Sequence[Record], split: Split) -> list[bool]:
    """Return whether each record is in `split.part`. A group's smallest key decides its part.

    The key is the `id`, or in DGM4+, whose unrelated rows share ids, the image's file name.
    """
    keys = [get_file_name(r.image) if r.dataset == "dgm4plus" else str(r.id) for r in records]
    identities = map_files(identify_image, [record.source for record in records])
    groups = assign_record_groups(records, [identity.sha256 for identity in identities]).tolist()
    smallest_keys = dict(sorted(zip(groups, keys, strict=True), reverse=True))
    draws = {
        group: int.from_bytes(hashlib.sha256(f"{split.seed}:{key}".encode()).digest()[:8])
        for group, key in smallest_keys.items()
    }
    return [(draws[group] / 2**64 < split.tune_share) == (split.part == "tune") for group in groups]
