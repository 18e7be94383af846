"""Save figures, and check that output files do not replace a user's files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgs.base.errors import InputError
from sgs.base.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".pdf", ".jpg", ".svg")
CREATOR = "hammer-sgs verdict plot"  # In each file's metadata.


def check_output_paths(
    paths: Sequence[Path],
    input_paths: Iterable[str],
    flag: str,
    is_replaceable: Callable[[Path], bool],
) -> None:
    """Raise InputError if an existing file in `paths` is an input, or is not `is_replaceable`."""
    existing = [path for path in paths if path.is_file()]
    inputs = {Path(path).resolve() for path in input_paths} if existing else set()
    for path in existing:
        if path.resolve() in inputs:
            raise InputError(f"{flag} would overwrite the input {path}. Choose another name.")
        if not is_replaceable(path):
            raise InputError(
                f"{flag} would overwrite {path}. Choose another name, or pass --overwrite."
            )


def check_figure_paths(
    paths: Sequence[Path], input_paths: Iterable[str], flag: str, overwrite: bool
) -> None:
    """Check `paths` for figures. Without `overwrite`, only files with CREATOR are replaceable."""
    check_output_paths(
        paths, input_paths, flag, lambda path: overwrite or CREATOR.encode() in path.read_bytes()
    )


def save_figure(figure: "Figure", path: Path) -> None:
    options: dict[str, Any] = {"metadata": {"Creator": CREATOR}}
    if path.suffix.lower() == ".jpg":
        options = {"pil_kwargs": {"comment": CREATOR, "quality": 90}}
    with write_atomically(path) as partial:
        figure.savefig(partial, **options)
