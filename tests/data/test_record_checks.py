"""Files that would give a wrong number are read correctly, or refused."""

import json

import pytest
from PIL import Image

from sgs.base.errors import InputError
from sgs.config import DataConfig
from sgs.data.records import read_records

CAPTIONS = ['"Never again', "A crowd", 'A screen of 55"', '"Yes" he said']


@pytest.fixture
def read_file(tmp_path):
    Image.new("RGB", (100, 100)).save(tmp_path / "a.png")

    def read_file(content, name="data.json"):
        text = content if isinstance(content, str) else json.dumps([{"image": "a.png", **content}])
        (tmp_path / name).write_text(text)
        return read_records(DataConfig(val_file=tmp_path / name))

    return read_file


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fake_image_box": [0.25, 0.2, 0.6, 0.75]}, "looks normalized"),
        ({"fake_image_box": [0, 0, 1, 1]}, "looks normalized"),
        ({"fake_image_box": [10, 10, 10.5, 40]}, "less than one pixel"),
        ({"fake_image_bbox": []}, "'fake_image_bbox', but no 'fake_image_box'"),
        ({"fake_text_position": []}, "no 'fake_text_pos'"),
        ({"fake_class": "orig"}, "no 'fake_cls'"),
    ],
)
def test_misleading_labels_are_refused(read_file, fields, message):
    with pytest.raises(InputError, match=message):
        read_file({"text": "", **fields})


@pytest.mark.parametrize("text", [None, "", " "])
def test_an_empty_text_does_not_hide_the_caption(read_file, text):
    assert read_file({"text": text, "caption": "A crowd"})[0].text == "A crowd"


@pytest.mark.parametrize("captions", [CAPTIONS, [*CAPTIONS[:3], "End"]])
@pytest.mark.parametrize("template", ["{image}\t{text}", "{text}\t{image}"])
def test_quotation_marks_in_a_tsv_are_text(read_file, captions, template):
    rows = [template.format(image="a.png", text=caption) for caption in captions]
    content = "\n".join([template.format(image="image", text="text"), *rows])
    assert [record.text for record in read_file(content, "data.tsv")] == captions


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_quoted_cell_may_span_lines(read_file, delimiter):
    content = 'image|text\na.png|"One ""a""\ntwo, three"'.replace("|", delimiter)
    assert read_file(content, "data.csv")[0].text == 'One "a"\ntwo, three'


def test_a_csv_quote_that_encloses_rows_is_refused(read_file):
    with pytest.raises(InputError, match="contains other rows"):
        read_file("image,text\n" + "".join(f"a.png,{text}\n" for text in CAPTIONS[:3]), "data.csv")
