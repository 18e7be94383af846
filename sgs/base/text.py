"""Escape users' text for terminals and spreadsheets."""

import re

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str, *, keep_lines: bool = False) -> str:
    """Escape control characters, which a terminal would interpret."""
    if keep_lines:
        return "\n".join(escape_controls(line) for line in text.split("\n"))
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_csv_cell(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would read it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
