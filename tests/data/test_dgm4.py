import zipfile

import pytest

from sgs.base import hub
from sgs.cli import main
from sgs.data.dgm4 import ARCHIVES, METADATA, UNFINISHED


def make_zip(path, member):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, b"pixels")


def prepare(root, *flags):
    return main(["prepare", "--dgm4", str(root), *flags])


@pytest.mark.parametrize("prefix", ["", "bbc/", "origin/bbc/", "DGM4/origin/bbc/"])
@pytest.mark.parametrize("location", ["DGM4/origin/bbc.zip", "bbc.zip"])
def test_zips_unpack_into_the_records_layout(tmp_path, prefix, location):
    make_zip(tmp_path / location, f"{prefix}0001/2.jpg")
    prepare(tmp_path, "--no_download")
    image = tmp_path / "DGM4/origin/bbc/0001/2.jpg"
    assert image.read_bytes() == b"pixels"
    image.write_bytes(b"pix")  # Truncated by an interrupted run.
    prepare(tmp_path, "--no_download")
    assert image.read_bytes() == b"pixels" and not (image.parents[1] / UNFINISHED).exists()


def test_an_interrupted_download_resumes(tmp_path, monkeypatch, capsys):
    asked = []

    def download_file(repository, name, directory):
        asked.append(name)
        if len(asked) == 6:
            raise ConnectionError("reset")
        make_zip(directory / name, "1.jpg")

    monkeypatch.setattr(hub, "download_data", download_file)
    assert prepare(tmp_path) == 2 and "Run this again" in capsys.readouterr().err
    assert prepare(tmp_path) == 0
    assert asked == [*METADATA, *ARCHIVES[:3], *ARCHIVES[2:]]
    assert len(list(tmp_path.rglob("1.jpg"))) == 8


def test_bad_zips_are_refused(tmp_path, capsys):
    make_zip(archive := tmp_path / "DGM4/origin/bbc.zip", "../../outside.jpg")
    assert prepare(tmp_path, "--no_download") == 2 and not list(tmp_path.rglob("*.jpg"))
    archive.write_bytes(archive.read_bytes()[:30])
    assert prepare(tmp_path, "--no_download") == 2 and "truncated" in capsys.readouterr().err
