"""Download DGM4 and unpack it into the layout that its records expect. Both steps resume."""

import shutil
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.base.progress import show_progress_bar
from sgs.base.text import escape_controls
from sgs.data.layout import is_lfs_pointer

REPOSITORY = "rshaojimmy/DGM4"
METADATA = tuple(f"metadata/{split}.json" for split in ("train", "val", "test"))
ARCHIVES = (
    *(f"origin/{name}.zip" for name in ("bbc", "guardian", "usa_today", "washington_post")),
    *(f"manipulation/{name}.zip" for name in ("HFGI", "StyleCLIP", "infoswap", "simswap")),
)
UNPACKING_MARKER = ".unpacking"


def set_up_dgm4(root: Path, *, download: bool) -> None:
    """Unpack the DGM4 archives under `root`; with `download`, also fetch the missing files."""
    directory = root if root.name == "DGM4" else root / "DGM4"
    for name in ARCHIVES:
        target_directory = (directory / name).with_suffix("")
        candidates = (directory / name, directory / Path(name).name, root / Path(name).name)
        if archive := next(filter(_is_downloaded, candidates), None):
            unpack_archive(archive, target_directory)
    missing = [name for name in METADATA if not _is_downloaded(directory / name)]
    missing += [name for name in ARCHIVES if not _is_unpacked((directory / name).with_suffix(""))]
    if missing and not download:
        print(escape_controls(f"{directory} is still missing: {', '.join(missing)}."))
        return
    for name in missing:
        _download_file(name, directory, missing)
        if name in ARCHIVES:
            unpack_archive(directory / name, (directory / name).with_suffix(""))
    print(
        escape_controls(
            f"DGM4 is ready: val_file={directory / METADATA[-1]}. The zips may be deleted."
        )
    )


def unpack_archive(archive: Path, target_directory: Path) -> None:
    """Unpack `archive` into `target_directory`, whose name may prefix the members' paths."""
    try:
        with zipfile.ZipFile(archive) as zip_file:
            members = {
                m: target_directory / _get_relative_path(m.filename, target_directory)
                for m in _list_members(zip_file)
            }
            pending = {
                m: path for m, path in members.items() if not _has_file_size(path, m.file_size)
            }
            target_directory.mkdir(parents=True, exist_ok=True)
            if (required_bytes := sum(m.file_size for m in pending)) > shutil.disk_usage(
                target_directory
            ).free:
                raise InputError(
                    f"Unpacking {archive} needs {required_bytes / 1e9:.1f} GB of free disk."
                )
            (target_directory / UNPACKING_MARKER).touch()
            with show_progress_bar(
                f"Unpacking {target_directory.name}", len(pending)
            ) as advance_progress:
                for member, path in pending.items():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    # Reading checks the CRC first, and a truncated file is rewritten on resuming.
                    path.write_bytes(zip_file.read(member))
                    advance_progress(1)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{archive} is damaged or truncated ({error}). Delete it and run this again."
        ) from error
    (target_directory / UNPACKING_MARKER).unlink()


def _list_members(zip_file: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [m for m in zip_file.infolist() if not m.is_dir() and "__MACOSX" not in m.filename]


def _get_relative_path(name: str, target_directory: Path) -> Path:
    parts = PurePosixPath(name.replace("\\", "/")).parts
    if ".." in parts or parts[0].startswith("/") or ":" in parts[0]:
        raise InputError(
            f"The zip for {target_directory} has a path that leaves its directory: {name}"
        )
    if target_directory.name in parts[:-1]:
        parts = parts[parts.index(target_directory.name) + 1 :]
    return Path(*parts)


def _has_file_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def _is_unpacked(target_directory: Path) -> bool:
    return any(target_directory.glob("*")) and not (target_directory / UNPACKING_MARKER).exists()


def _is_downloaded(path: Path) -> bool:
    return path.is_file() and not is_lfs_pointer(path)


def _download_file(name: str, directory: Path, missing: Sequence[str]) -> None:
    try:
        hub.download_data(REPOSITORY, name, directory)
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot download {name} from huggingface.co/datasets/{REPOSITORY}: {reason}\n"
            f"Run this again to resume, or put these under {directory} yourself: "
            f"{', '.join(missing[missing.index(name) :])}."
        ) from error
