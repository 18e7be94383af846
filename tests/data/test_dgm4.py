import zipfile

import pytest

from sgs.base import hub
from sgs.cli import main
from sgs.data.dgm4 import ARCHIVES, METADATA, UNPACKING_MARKER


def write_zip(path, member):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, b"pixels")


def run_prepare(root, *flags):
    return main(["prepare", "--dgm4", str(root), *flags])


@pytest.mark.parametrize("prefix", ["", "bbc/", "origin/bbc/", "DGM4/origin/bbc/"])
@pytest.mark.parametrize("location", ["DGM4/origin/bbc.zip", "bbc.zip"])
def test_zips_unpack_into_the_records_layout(tmp_path, prefix, location):
    write_zip(tmp_path / location, f"{prefix}0001/2.jpg")
    run_prepare(tmp_path, "--no_download")
    image = tmp_path / "DGM4/origin/bbc/0001/2.jpg"
    assert image.read_bytes() == b"pixels"
    image.write_bytes(b"pix")  # Truncated by an interrupted run.
    run_prepare(tmp_path, "--no_download")
    assert image.read_bytes() == b"pixels" and not (image.parents[1] / UNPACKING_MARKER).exists()


def test_an_interrupted_download_resumes(tmp_path, monkeypatch, capsys):
    requested_names = []

    def download_file(repository, name, directory):
        requested_names.append(name)
        if len(requested_names) == 6:
            raise ConnectionError("reset")
        write_zip(directory / name, "1.jpg")

    monkeypatch.setattr(hub, "download_data", download_file)
    assert run_prepare(tmp_path) == 2 and "Run this again" in capsys.readouterr().err
    assert run_prepare(tmp_path) == 0
    assert requested_names == [*METADATA, *ARCHIVES[:3], *ARCHIVES[2:]]
    assert len(list(tmp_path.rglob("1.jpg"))) == 8


def test_bad_zips_are_refused(tmp_path, capsys):
    write_zip(archive := tmp_path / "DGM4/origin/bbc.zip", "../../outside.jpg")
    assert run_prepare(tmp_path, "--no_download") == 2 and not list(tmp_path.rglob("*.jpg"))
    archive.write_bytes(archive.read_bytes()[:30])
    assert run_prepare(tmp_path, "--no_download") == 2 and "truncated" in capsys.readouterr().err
