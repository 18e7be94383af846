"""Read a directory of photos, each with its caption in a `.txt` file of the same name."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from sgs.base.errors import InputError, collect_errors, raise_problems
from sgs.base.files import read_text
from sgs.base.text import escape_controls
from sgs.data.images import list_files, select_images
from sgs.data.record import check_caption

CAPTION_SUFFIX = ".txt"


def read_captioned_photos(directory: Path, text: str | None, limit: int | None) -> dict[Path, str]:
    """Return the caption of each of the first `limit` photos in `directory`, by path.

    If `text` is not None, it is the caption of every photo, and no caption file is read.
    """
    other_files, caption_files = [], defaultdict(list)
    for path in list_files(directory):
        if path.suffix.lower() == CAPTION_SUFFIX:
            caption_files[path.parent, path.stem.casefold()].append(path)
        else:
            other_files.append(path)
    if not (photos := select_images(other_files)[:limit]):
        raise InputError(f"There are no photos in {directory}.")
    if text is not None:
        return dict.fromkeys(photos, text)
    captions = {}
    problems: list[str] = []
    for photo in photos:
        with collect_errors(problems):
            captions[photo] = _read_caption(photo, caption_files)
    raise_problems(problems)
    if uncaptioned := [photo for photo in photos if not captions[photo]]:
        message = (
            f"{len(uncaptioned):,} of {len(photos):,} photos have no caption in a {CAPTION_SUFFIX} "
            f"file of the same name, such as {uncaptioned[0]}."
        )
        print(escape_controls(message), file=sys.stderr)
    return captions


def _read_caption(photo: Path, caption_files: Mapping[tuple[Path, str], Sequence[Path]]) -> str:
    """Return the text of `a.jpg.txt` or else `a.txt` on one line, or "" if neither file exists.

    `caption_files` is keyed by directory and case-folded stem. A stem of equal case is preferred.
    """
    for stem in (photo.name, photo.stem):
        candidates = caption_files.get((photo.parent, stem.casefold()), ())
        paths = [path for path in candidates if path.stem == stem] or candidates
        if len(paths) > 1:
            raise InputError(f"{photo} has two caption files: {paths[0].name} and {paths[1].name}.")
        if paths:
            caption = " ".join(read_text(paths[0]).split())
            try:
                return check_caption(caption)
            except InputError as error:
                raise InputError(f"{paths[0]}: {error}") from error
    return ""
