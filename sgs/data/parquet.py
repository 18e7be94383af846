"""Read a Parquet file's rows within the size limits of a table. Importing pyarrow is slow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sgs.base.errors import InputError
from sgs.base.limits import check_table_size

BYTES_PER_VALUE = 8  # A pointer in a Python list, however well the value compresses.
BATCH_ROWS = 65_536
DELTA_BATCH_ROWS = 16  # Each delta-encoded string can repeat the whole previous string.


def parse_parquet(content: bytes, path: Path) -> Iterator[dict[str, Any]]:
    """Yield the rows in `content`. The decoded size is checked before any row is built."""
    try:
        for batch in _read_batches(content, path):
            yield from batch.to_pylist()
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error


def _read_batches(content: bytes, path: Path) -> list[Any]:
    metadata = pq.read_metadata(pa.BufferReader(content))
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    stored_bytes = sum(
        max(c.total_uncompressed_size, BYTES_PER_VALUE * c.num_values) for c in chunks
    )
    check_table_size(path, byte_count=stored_bytes, row_count=metadata.num_rows)
    strings = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    delta_columns = {c.path_in_schema for c in strings if "DELTA" in "".join(c.encodings)}
    # As dictionaries, repeated strings can be measured without being expanded.
    dictionary_columns = {chunk.path_in_schema for chunk in strings} - delta_columns
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=sorted(dictionary_columns))
    batch_rows = DELTA_BATCH_ROWS if delta_columns else BATCH_ROWS
    batches, byte_count = [], 0
    for group_index in range(len(groups)):
        for batch in file.iter_batches(batch_rows, [group_index]):
            byte_count += sum(map(_count_decoded_bytes, batch.columns))
            check_table_size(path, byte_count=byte_count)
            batches.append(batch)
    return batches


def _count_decoded_bytes(array: Any) -> int:
    """Return the size of an Arrow array after its dictionaries are expanded."""
    if isinstance(array, pa.DictionaryArray):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return int(lengths.sum().as_py() or 0)
    if isinstance(array, pa.StructArray):
        return sum(map(_count_decoded_bytes, array.flatten()))
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _count_decoded_bytes(array.values)
    return int(array.nbytes)
