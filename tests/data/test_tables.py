"""Parquet, gzip and non-standard JSON, and the size limits of each."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sgs.base import limits
from sgs.base.errors import InputError
from sgs.data import tables
from sgs.data.tables import read_table

ROWS = [
    {"Image": "a.jpg", "text": "Café", "box": [1, 2], "words": [{"text": "Café"}]},
    {"Image": "b.jpg", "text": None, "box": [], "words": []},
]
EXPECTED = [{name.lower(): value for name, value in row.items()} for row in ROWS]
DELTA_OPTIONS = {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}


def read_rows(path):
    return [row for _, row in read_table(path, ["image"])]


@pytest.mark.parametrize("options", [{}, {"row_group_size": 1}, DELTA_OPTIONS])
@pytest.mark.parametrize("name", ["a.parquet", "a.parquet.gzip", "a.pq"])
def test_parquet(tmp_path, name, options):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / name, **options)
    assert read_rows(tmp_path / name) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.json.gz", json.dumps(ROWS), EXPECTED),
        ("a.JSONL.GZ", "\n".join(map(json.dumps, ROWS)), EXPECTED),
        ("a.csv.gz", "\ufeffImage;text\ra.jpg;Café\r", [{"image": "a.jpg", "text": "Café"}]),
    ],
)
def test_gzip(tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    assert read_rows(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv.gz", gzip.compress(b"image\na.jpg", mtime=0)[:-9], "truncated gzip"),
        ("a.parquet", b"PAR1 truncated", "not a readable Parquet"),
        ("a.parquet", b"version https://git-lfs.github.com", "LFS"),
        ("a.json", b'[{"text": NaN},\n{"text": }]', "line 2 is not valid JSON"),
    ],
)
def test_damaged_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path / name)


@pytest.mark.parametrize("is_json_lines", [False, True])
def test_nan_and_unpaired_surrogates(tmp_path, is_json_lines):
    rows = [{"text": float("nan")}, {"text": "NaN \ud83d", "id": "\udc00"}, {"text": "😀"}]
    text = "\n".join(map(json.dumps, rows)) if is_json_lines else json.dumps(rows)
    (tmp_path / "a.json").write_text(text)
    expected = [{"text": None}, {"text": "NaN ?", "id": "?"}, {"text": "😀"}]
    assert read_rows(tmp_path / "a.json") == expected


@pytest.fixture
def small_limit(monkeypatch):
    for module in (limits, tables):
        monkeypatch.setattr(module, "MAX_TABLE_BYTES", 100_000)


def test_the_limit_applies_to_decompressed_gzip(tmp_path, small_limit):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"image\n" + b"a.jpg\n" * 20_000))
    with pytest.raises(InputError, match="over the limit of 100,000 bytes"):
        read_rows(tmp_path / "a.csv.gz")


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (["x" * 1000] * 200, {}),
        (["x" * 1000] * 200, DELTA_OPTIONS),
        ([[{"text": "x" * 1000}] * 200], {}),
        ([[0] * 20_000], {}),
    ],
    ids=["dictionary", "delta", "nested", "run-length"],
)
def test_the_limit_applies_to_decoded_parquet(tmp_path, small_limit, column, options):
    pq.write_table(pa.table({"text": column}), path := tmp_path / "a.parquet", **options)
    assert path.stat().st_size < 10_000
    with pytest.raises(InputError, match="over the limit of 100,000 bytes"):
        read_rows(path)
