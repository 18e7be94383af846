"""Other data sets' layouts, with made-up rows."""

import json

import pytest
from PIL import Image

from sgs.base.errors import InputError
from sgs.config import DataConfig, parse_config
from sgs.data.records import read_records

VERITE = """,caption,image_path,label
0,A dam opens,images/true_7.jpg,true
1,A dam bursts,images/true_7.jpg,miscaptioned
2,A dam opens,images/false_7.jpg,out-of-context
"""


@pytest.fixture
def write(tmp_path):
    def write(name, content, images=()):
        for path in (tmp_path / other for other in (name, *images)):
            path.parent.mkdir(parents=True, exist_ok=True)
        for image in images:
            Image.new("RGB", (40, 30)).save(tmp_path / image)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write


@pytest.fixture
def verite(write):
    return write("VERITE.csv", VERITE, ["images/true_7.jpg", "images/false_7.jpg"])


def read(path, **entry):
    return read_records(parse_config(DataConfig, {"val_file": {"path": path, **entry}}))


def test_verite(verite):
    records = read(verite, dataset="verite")
    assert [record.fake_cls for record in records] == ["orig", "miscaptioned", "out_of_context"]
    assert {(r.id, r.box, r.word_positions) for r in records} == {(7, None, None)}
    selected = read(verite, dataset="verite", only=[True, "out-of-context"])
    assert [record.source_index for record in selected] == [0, 2]


def test_samm(write):
    row = {"image": "swap_jpg/1.jpg", "text": "A sad mayor", "cap_texts": {}}
    edited = {**row, "fake_image_box": [1, 2, 20, 20], "fake_text_pos": [1]}
    rows = [{**edited, "fake_cls": f"{kind}_manipulation"} for kind in ("swap", "attribute")]
    path = write("jsons/test.json", [*rows, {**row, "fake_cls": "orig"}], ["swap_jpg/1.jpg"])
    expected = ["face_swap&text_attribute", "face_attribute&text_attribute", "orig"]
    assert [record.fake_cls for record in read(path, dataset="samm")] == expected
    with pytest.raises(InputError, match="dataset=samm"):
        read(path)


def test_newsclippings(write):
    pairs = [{"id": 1, "image_id": n, "falsified": n != 1} for n in (1, 2)]
    path = write("news_clippings/data/merged_balanced/test.json", {"annotations": pairs})
    with pytest.raises(InputError, match="VisualNews' `origin` directory"):
        read(path, dataset="newsclippings")
    index = [{"id": n, "caption": f"Text {n}", "image_path": f"./bbc/{n}.jpg"} for n in (1, 2)]
    write("visual_news/origin/data.json", index, [f"visual_news/origin/bbc/{n}.jpg" for n in "12"])
    assert [(r.text, r.image, r.fake_cls) for r in read(path, dataset="newsclippings")] == [
        ("Text 1", "./bbc/1.jpg", "orig"),
        ("Text 1", "./bbc/2.jpg", "out_of_context"),
    ]
    with pytest.raises(InputError, match="dataset=newsclippings"):
        read(path)
    write("visual_news/origin/data.json", index[:1])
    with pytest.raises(InputError, match="`image_id` 2"):
        read(path, dataset="newsclippings")


def test_cosmos(write):
    row = {"img_local_path": "test/0.jpg", "caption1": "First", "caption2": "Second"}
    lines = "\n".join(json.dumps({**row, "context_label": label}) for label in (0, 1))
    path = write("annotations/test_data.json", lines, ["test/0.jpg"])
    records = read(path, dataset="cosmos")
    assert [(r.text, r.fake_cls) for r in records] == [
        ("First", "orig"),
        ("First", "out_of_context"),
    ]
    assert read(path, dataset="cosmos", columns={"text": "caption2"})[0].text == "Second"
    articles = {"img_local_path": "test/0.jpg", "articles": [{"caption": "A"}, {"caption": "B"}]}
    records = read(write("annotations/val_data.json", articles), dataset="cosmos")
    assert [(r.text, r.fake_cls) for r in records] == [("A", None), ("B", None)]


@pytest.mark.parametrize(
    "columns",
    [
        {"image": "File", "text": "Title", "fake_cls": "y"},
        {"File": "image", "Title": "text", "y": "fake_cls"},
    ],
)
def test_columns_and_labels(write, columns):
    path = write("a.csv", "File;Title;y\na.jpg;One;0\na.jpg;Two;1.0\na.jpg;Three;\n", ["a.jpg"])
    records = read(path, columns=columns, labels={0: "real", 1: "fake"})
    expected = [("One", "orig"), ("Two", "fake"), ("Three", None)]
    assert [(record.text, record.fake_cls) for record in records] == expected
    with pytest.raises(InputError, match=r"unknown fake_cls '0'.*val_file\.labels"):
        read(path, columns=columns)


def test_a_refusal_lists_the_fields(verite):
    with pytest.raises(InputError, match=r"are: caption, image_path, label\..*dataset=verite"):
        read(verite)
    with pytest.raises(InputError, match=r"no `title` field.*caption, image_path, label"):
        read(verite, columns={"image": "image_path", "text": "title"})
    verite.write_text(VERITE.replace("label", "verdict"))
    with pytest.raises(InputError, match="no `label` field"):
        read(verite, dataset="verite")
    with pytest.raises(InputError, match="each key must be one of id, image"):
        read(verite, columns={"picture": "image_path"})


def test_plain_labels_give_only_binary_metrics(run_test, write, tiny):
    path = write("a.csv", "image,text,label\na.jpg,One,real\na.jpg,Two words,Fake\n", ["a.jpg"])
    metrics = run_test(val_file=path, **tiny).metrics["hammer"]
    defined = {name for name, value in metrics.items() if value is not None}
    assert defined == {"AUC_cls", "ACC_cls", "EER_cls", "false_alarm_rate"}
