"""Save figures, replacing only files that this package wrote."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgs.base.errors import InputError
from sgs.base.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FIGURE_SUFFIXES = (".png", ".pdf", ".jpg", ".svg")
CREATOR = "hammer-sgs verdict plot"  # In each file's metadata.


def check_figure_paths(
    paths: Sequence[Path], input_paths: Iterable[str], flag: str, overwrite: bool
) -> None:
    """Refuse to replace an input image, or, without `overwrite`, a file without CREATOR."""
    existing = [path for path in paths if path.is_file()]
    inputs = {Path(path).resolve() for path in input_paths} if existing else set()
    for path in existing:
        if path.resolve() in inputs:
            raise InputError(f"{flag} would overwrite the input {path}. Choose another name.")
        if not overwrite and CREATOR.encode() not in path.read_bytes():
            raise InputError(
                f"{flag} would overwrite {path}, which is not a figure from `sgs`. Choose another "
                "name, or pass --overwrite."
            )


def save_figure(figure: "Figure", path: Path) -> None:
    options: dict[str, Any] = {"metadata": {"Creator": CREATOR}}
    if path.suffix.lower() == ".jpg":
        options = {"pil_kwargs": {"comment": CREATOR, "quality": 90}}
    with write_atomically(path) as partial:
        figure.savefig(partial, **options)
