import json
import zipfile

import pytest
from PIL import Image

from sgs.base.errors import InputError
from sgs.config import DataConfig
from sgs.data.records import read_records

ROWS = [
    {"id": "007", "image": "a b/é.JPG", "text": 'He said; "no", twice', "fake_cls": "orig"},
    {
        **{"id": "8", "image": "a b/é.JPG", "text": "Two words"},
        **{"fake_cls": "face_swap&text_swap", "fake_image_box": [1, 2, 3, 4], "fake_text_pos": [1]},
    },
]
CSV = (
    "id,image,text,fake_cls,fake_image_box,fake_text_pos\n"
    '007,a b/é.JPG,"He said; ""no"", twice",orig,,\n'
    '8,a b/é.JPG,Two words,face_swap&text_swap,"[1, 2, 3, 4]",1\n'
)
SPREADSHEET = (
    "\ufeffMy records;;;;;\r\n;;;;;\r\nID;Image;Text;Fake cls;FAKE_IMAGE_BOX;fake_text_pos\r\n"
    '007;a b/é.JPG;"He said; ""no"", twice";Orig;[];[]\r\n;;;;;\r\n'
    "8;a b/é.JPG;Two words;text_swap & face_swap;[1,2,3,4];[1]\r\n\r\n"
)


@pytest.fixture
def read_rows(tmp_path):
    (tmp_path / "a b").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "a b/é.JPG")

    def read_rows(rows, name="r.json", entry=None, **keys):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        text = rows if isinstance(rows, str) else json.dumps(rows)
        (tmp_path / name).write_bytes(text.encode())
        return read_records(DataConfig(val_file={"path": tmp_path / name, **(entry or {})}, **keys))

    return read_rows


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.jsonl", "\n\n".join(map(json.dumps, ROWS))),
        ("lines.JSON", "\r\n".join(map(json.dumps, ROWS))),
        ("r.csv", CSV),
        ("r.CSV", SPREADSHEET),
    ],
)
def test_every_form_gives_the_same_records(read_rows, name, text):
    first, second = read_rows(text, name)
    assert [first, second] == read_rows(ROWS)
    assert (first.id, first.box, second.box, second.word_positions) == (
        "007",
        (),
        (1, 2, 3, 4),
        (1,),
    )


def test_windows_separators_and_no_labels(read_rows):
    (record,) = read_rows([{"image": "a b\\é.JPG", "text": "x"}])
    assert (record.id, record.fake_cls, record.box, record.word_positions) == (0, None, None, None)


def test_an_id_written_as_a_float_is_an_integer(read_rows):
    assert repr(read_rows([{**ROWS[0], "id": 12.0}])[0].id) == "12"
    assert read_rows(CSV.replace("\n8,", "\n8.0,"), "r.csv") == read_rows(CSV, "r.csv")


def test_all_errors_are_reported_together(read_rows):
    invalid_fields = [
        {"fake_cls": "face_swop"},
        {"fake_cls": "origin"},
        {"fake_image_box": [1, 2, 3]},
        {"fake_image_box": [5, 5, 1, 9]},
        {"fake_text_pos": [-1]},
        {"fake_text_pos": [2]},
        {"text": "x" * 30_000},
        {"image": "nowhere.jpg"},
    ]
    with pytest.raises(InputError) as error:
        read_rows([{**ROWS[1], **fields} for fields in invalid_fields])
    causes = ["'face_swap'?", "dgm4plus", "malformed", "inverted", "malformed", "range", "limit"]
    for index, cause in enumerate([*causes, "missing"]):
        assert cause in error.value.problems[index]
        assert "r.json" in error.value.problems[index]
        assert f"record {index}" in error.value.problems[index]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.json", "[]", "empty"),
        ("r.json", '[{"image": ', "not valid JSON"),
        pytest.param("r.json", "[" * 100_000, "not valid JSON", id="nesting"),
        ("r.json", "version https://git-lfs.github.com/spec/v1", "LFS"),
        ("r.csv", "picture,text\na,b", "no header line"),
        ("r.csv", "image,text\na b/é.JPG,one, two", "line 2 has more cells"),
        ("r.csv", "image,headline\na b/é.JPG,one", "no `text`.*headline"),
    ],
)
def test_unusable_files(read_rows, name, text, message):
    with pytest.raises(InputError, match=message):
        read_rows(text, name)


def test_missing_images_get_a_suggested_fix(read_rows, tmp_path):
    with pytest.raises(InputError, match=f"data_root={tmp_path}`"):
        read_rows(ROWS, "meta/r.json")
    with pytest.raises(InputError, match="letter case"):
        read_rows([{"image": "a b/é.jpg"}])
    row = {"image": "DGM4/origin/bbc/0001/1.jpg"}
    (tmp_path / "DGM4/origin").mkdir(parents=True)
    zipfile.ZipFile(tmp_path / "DGM4/origin/bbc.zip", "w").close()
    with pytest.raises(InputError, match=r"bbc\.zip is not unpacked"):
        read_rows([row], "DGM4/metadata/test.json")
    for name in ("DGM4/origin/bbc.zip", "a b/é.JPG"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    for rows, name in (([row], "DGM4/metadata/test.json"), (ROWS, "r.json")):
        with pytest.raises(InputError, match="git lfs pull"):
            read_rows(rows, name)


def test_dgm4plus_is_all_scene_mismatch_with_no_boxes(read_rows):
    rows = [{**ROWS[0], "fake_cls": c, "fake_image_box": []} for c in ("origin", "text_swap")]
    records = read_rows(rows, dataset="dgm4plus")
    assert [r.fake_cls for r in records] == ["scene_mismatch", "text_swap&scene_mismatch"]
    assert [r.box for r in records] == [None, None]


def test_only_limit_and_split(read_rows, tmp_path):
    rows = [{**ROWS[n % 2], "id": n // 2, "image": f"{n}.png"} for n in range(400)]
    for width, row in enumerate(rows, start=8):
        Image.new("L", (width, 8)).save(tmp_path / row["image"])
    assert [r.id for r in read_rows(rows, entry={"only": "orig"}, limit=3)] == [0, 1, 2]
    assert len(read_rows(rows, dataset_division=3)) == 133
    tune, test = (
        {r.id for r in read_rows(rows, entry={"split": part})} for part in ("tune", "test")
    )
    assert tune | test == set(range(200)) and not tune & test and 25 < len(tune) < 55
