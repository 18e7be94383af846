"""Read a config's data files, and report all their errors together."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, compress
from pathlib import Path

from sgs.base.errors import InputError, collect_errors, raise_problems
from sgs.base.files import map_files
from sgs.config.data import DataConfig, DataEntry, Split
from sgs.config.fields import Dataset
from sgs.data.classes import PRISTINE, UNTYPED_CLASSES, parse_class
from sgs.data.columns import map_label, read_entry_rows
from sgs.data.groups import assign_groups
from sgs.data.images import identify_image
from sgs.data.layout import check_image_files, infer_data_root, infer_dataset
from sgs.data.presets import get_preset
from sgs.data.record import Record, parse_record
from sgs.data.tables import LocatedRow


def read_records(config: DataConfig, entries: Sequence[DataEntry] | None = None) -> list[Record]:
    """Return the records of `entries`, by default `val_file`, in order. Every image exists."""
    entries = config.val_file if entries is None else entries
    if not entries:
        raise InputError("No data to read: set `val_file` to a JSON, JSON Lines or CSV file.")
    problems: list[str] = []
    tables = [_read_rows(entry, config, problems) for entry in entries]
    lengths = {entry.path: len(rows) for entry, (_, rows) in zip(entries, tables, strict=True)}
    offsets = dict(zip(lengths, accumulate(lengths.values(), initial=0), strict=False))
    row_count = sum(lengths.values())
    files = [
        (root, _parse_rows(entry, root, rows, offsets[entry.path], row_count, config, problems))
        for entry, (root, rows) in zip(entries, tables, strict=True)
    ]
    total = sum(len(located) for _, located in files)
    expected = min(total // (config.dataset_division or 1), config.limit or total)
    records: list[Record] = []
    for entry, (root, located) in zip(entries, files, strict=True):
        kept = located[: expected - len(records)]
        problems += check_image_files(entry.path, root, kept)
        records += [record for _, record in kept]
    raise_problems(list(dict.fromkeys(problems)))
    if not records:
        names = ", ".join(str(entry.path) for entry in entries)
        raise InputError(f"There are no records to evaluate in {names}: the split is empty.")
    return records


def _read_rows(
    entry: DataEntry, config: DataConfig, problems: list[str]
) -> tuple[Path, list[LocatedRow]]:
    """Return the image root and the rows."""
    dataset = _get_dataset(entry, config)
    try:
        root = entry.data_root or config.data_root or infer_data_root(entry.path, dataset)
        return root, read_entry_rows(entry, dataset, root)
    except InputError as error:
        absent = dataset == "dgm4" and not entry.path.parent.exists()
        hint = " `sgs prepare --dgm4 ROOT` downloads DGM4; or set `val_file` to your own data."
        problems.append(f"{error}{hint if absent else ''}")
        return entry.path.parent, []


def _get_dataset(entry: DataEntry, config: DataConfig) -> Dataset:
    return entry.dataset or config.dataset or infer_dataset(entry.path)


def _parse_rows(
    entry: DataEntry,
    root: Path,
    rows: Sequence[LocatedRow],
    row_offset: int,
    row_count: int,
    config: DataConfig,
    problems: list[str],
) -> list[tuple[str, Record]]:
    """Return the records that `entry` selects with their locations."""
    dataset = _get_dataset(entry, config)
    parse = partial(
        parse_record,
        root=f"{root.absolute()}/",
        dataset=dataset,
        check_labels=config.check_labels,
        row_offset=row_offset,
        row_count=row_count,
    )
    located = []
    errors: dict[str, list[str]] = {}
    for position, (where, row) in enumerate(rows):
        try:
            located.append((where, parse(row, position)))
        except InputError as error:
            errors.setdefault(str(error), []).append(where)
    for message, (where, *others) in errors.items():
        more = f" (and {len(others):,} more)" if others else ""
        problems.append(f"{entry.path}, {where}{more}: {message}")
    located = _clear_grounding(located)
    if entry.split:
        records = [record for _, record in located]
        located = list(compress(located, _select_split(records, entry.split)))
    with collect_errors(problems):
        if (only := _parse_only_classes(entry, dataset)) is not None:
            located = [(where, record) for where, record in located if record.fake_cls in only]
    return located


def _clear_grounding(located: list[tuple[str, Record]]) -> list[tuple[str, Record]]:
    """If no fake has a type, a box or words, count those as unannotated in pristine rows too."""
    fakes = [record for _, record in located if record.fake_cls not in (None, PRISTINE)]
    if not fakes or any(record.fake_cls not in UNTYPED_CLASSES for record in fakes):
        return located
    if not any(record.box for record in fakes):
        located = [(where, replace(record, box=None)) for where, record in located]
    if not any(record.word_positions for record in fakes):
        located = [(where, replace(record, word_positions=None)) for where, record in located]
    return located


def _parse_only_classes(entry: DataEntry, dataset: Dataset) -> set[str] | None:
    if entry.only is None:
        return None
    labels = {**get_preset(dataset).labels, **entry.labels}
    try:
        return {parse_class(str(map_label(name, labels)), dataset) for name in entry.only}
    except InputError as error:
        raise InputError(f"`only` of {entry.path}: {error}") from error


def _select_split(records: Sequence[Record], split: Split) -> list[bool]:
    """Return whether each record is in `split.part`. A group's smallest id decides its side."""
    ids = [str(record.id) for record in records]
    identities = map_files(identify_image, [record.source for record in records])
    groups = assign_groups(ids, [identity.sha256 for identity in identities]).tolist()
    smallest_ids = dict(sorted(zip(groups, ids, strict=True), reverse=True))
    draws = {
        group: int.from_bytes(hashlib.sha256(f"{split.seed}:{row_id}".encode()).digest()[:8])
        for group, row_id in smallest_ids.items()
    }
    return [(draws[group] / 2**64 < split.tune_share) == (split.part == "tune") for group in groups]
