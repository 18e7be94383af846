"""The largest inputs accepted, each well above real use."""

from pathlib import Path

from sgs.base.errors import InputError

MAX_PIXELS = 120_000_000
MAX_IMAGE_SIDE = 65_535
MAX_CAPTION_CHARACTERS = 20_000
MAX_RECORDS = 2_000_000
MAX_TABLE_BYTES = 1 << 29
MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_VALUES = 100_000
MAX_NESTING = 32


def check_table_size(path: Path, *, byte_count: int = 0, row_count: int = 0) -> None:
    """Raise InputError if the table at `path` exceeds a limit, compressed or decompressed."""
    if byte_count > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes of uncompressed data. Split it."
        )
    if row_count > MAX_RECORDS:
        raise InputError(f"{path} is over the limit of {MAX_RECORDS:,} records. Split it.")
