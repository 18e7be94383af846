import pytest

from sgs import InputError
from sgs.data.captioned_directory import read_captioned_photos


def read_captions(directory, files, text=None):
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content)
    captions = read_captioned_photos(directory, text, None)
    return {str(path.relative_to(directory)): caption for path, caption in captions.items()}


@pytest.mark.parametrize("name", ["a.1.txt", "a.1.TXT", "A.1.txt", "a.1.JPG.txt", "a.1.jpg.txt"])
@pytest.mark.parametrize("content", ["A café opens", "\ufeffA café\r\nopens\r\n\r\n"])
def test_every_form_of_caption_file_gives_the_same_caption(tmp_path, capsys, name, content):
    captions = read_captions(tmp_path, {"a.1.JPG": b"", name: content.encode()})
    assert captions == {"a.1.JPG": "A café opens"} and capsys.readouterr().err == ""


def test_each_photo_gets_its_most_specific_caption_file(tmp_path, capsys):
    files = dict.fromkeys(["a.jpg", "a.png", "sub/a.jpg", "b.jpg", "b.txt", "unused.txt"], b"")
    captions = read_captions(tmp_path, {**files, "a.txt": b"shared", "a.png.txt": b"specific"})
    assert captions == {"a.jpg": "shared", "a.png": "specific", "b.jpg": "", "sub/a.jpg": ""}
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("2 of 4 photos have no caption")


@pytest.mark.parametrize("text", ["", "One caption"])
def test_text_replaces_every_caption_file(tmp_path, text):
    assert read_captions(tmp_path, {"a.jpg": b"", "a.txt": b"\xff"}, text) == {"a.jpg": text}


def test_invalid_caption_files_are_reported_together(tmp_path):
    files = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], b"")
    files |= {"a.txt": "café".encode("cp1252"), "b.txt": b"a" * 30_000}
    files |= {"c.txt": b"first", "c.TXT": b"second"}
    expected = r"(?s)a\.txt is not UTF-8.*b\.txt: the caption has 30,000.*c\.TXT and c\.txt"
    with pytest.raises(InputError, match=expected):
        read_captions(tmp_path, files)
