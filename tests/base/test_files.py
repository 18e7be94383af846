import hashlib
import os
import time

import pytest

from sgs.base import files
from sgs.base.errors import InputError
from sgs.base.files import FILES_PER_TASK, map_files
from sgs.data.images import identify_image
from sgs.evaluation.results.run_directory import RunDirectory


def test_each_file_gets_its_own_hash_and_an_unreadable_one_none(tmp_path):
    expected = {tmp_path / "absent": None, tmp_path: None}
    for number in range(2 * FILES_PER_TASK + 1):
        (path := tmp_path / str(number)).write_bytes(content := bytes(number))
        expected[path] = hashlib.sha256(content).hexdigest()
    assert hash_files([*expected, *expected]) == expected


@pytest.mark.parametrize("name", ["all", "set[1]"])
def test_a_directory_has_one_writer_which_clears_only_its_own_partial_files(tmp_path, name):
    directory = RunDirectory(tmp_path, name, "hash")
    partial = tmp_path / f".0123abcd.metrics_{name}.json"
    kept = [tmp_path / ".0123abcd.metrics_set1.json", directory.get_path("metrics", ".json")]
    with directory.acquire_lock():
        for path in (partial, *kept):
            path.touch()
        with pytest.raises(InputError, match="Another run"), directory.acquire_lock():
            pass
        assert partial.exists()
    with directory.acquire_lock():
        assert not partial.exists()
        assert all(path.exists() for path in kept)


def hash_files(paths):
    paths = list(paths)
    return {
        path: image.sha256
        for path, image in zip(paths, map_files(identify_image, paths), strict=True)
    }


def test_a_cached_hash_is_dropped_when_the_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(files, "MIN_CACHED_BYTES", 0)
    (path := tmp_path / "weights").write_bytes(content := bytes(files.SMALL_FILE_BYTES + 5))
    assert files.hash_file(path) == hashlib.sha256(content).hexdigest()
    assert not (tmp_path / "cache").exists()  # It was written too recently.
    monkeypatch.setattr(files, "TIMESTAMP_RESOLUTION", 0.05)
    time.sleep(0.06)
    files.hash_file(path)
    (entry,) = tmp_path.glob("cache/*/*/*")
    entry.write_text("0" * 64)
    assert files.hash_file(path) == "0" * 64
    status = path.stat()
    path.write_bytes(content := content[:-1] + b"x")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert files.hash_file(path) == hashlib.sha256(content).hexdigest()
