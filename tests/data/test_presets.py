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
def write_file(tmp_path):
    def write_file(name, content, images=()):
        for path in (tmp_path / other for other in (name, *images)):
            path.parent.mkdir(parents=True, exist_ok=True)
        for image in images:
            Image.new("RGB", (40, 30)).save(tmp_path / image)
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return tmp_path / name

    return write_file


@pytest.fixture
def verite(write_file):
    return write_file("VERITE.csv", VERITE, ["images/true_7.jpg", "images/false_7.jpg"])


def read_entry(path, **entry):
    return read_records(parse_config(DataConfig, {"val_file": {"path": path, **entry}}))


def test_verite(verite):
    records = read_entry(verite, dataset="verite")
    assert [record.fake_cls for record in records] == ["orig", "miscaptioned", "out_of_context"]
    assert {(r.id, r.box, r.word_positions) for r in records} == {(7, None, None)}
    selected = read_entry(verite, dataset="verite", only=[True, "out-of-context"])
    assert [record.source_index for record in selected] == [0, 2]


def test_samm(write_file):
    row = {"image": "swap_jpg/1.jpg", "text": "A sad mayor", "cap_texts": {}}
    edited = {**row, "fake_image_box": [1, 2, 20, 20], "fake_text_pos": [1]}
    rows = [{**edited, "fake_cls": f"{kind}_manipulation"} for kind in ("swap", "attribute")]
    path = write_file("jsons/test.json", [*rows, {**row, "fake_cls": "orig"}], ["swap_jpg/1.jpg"])
    expected = ["face_swap&text_attribute", "face_attribute&text_attribute", "orig"]
    assert [record.fake_cls for record in read_entry(path, dataset="samm")] == expected
    with pytest.raises(InputError, match="dataset=samm"):
        read_entry(path)


def test_newsclippings(write_file):
    pairs = [{"id": 1, "image_id": n, "falsified": n != 1} for n in (1, 2)]
    path = write_file("news_clippings/data/merged_balanced/test.json", {"annotations": pairs})
    with pytest.raises(InputError, match="VisualNews' `origin` directory"):
        read_entry(path, dataset="newsclippings")
    index = [{"id": n, "caption": f"Text {n}", "image_path": f"./bbc/{n}.jpg"} for n in (1, 2)]
    write_file(
        "visual_news/origin/data.json", index, [f"visual_news/origin/bbc/{n}.jpg" for n in "12"]
    )
    assert [(r.text, r.image, r.fake_cls) for r in read_entry(path, dataset="newsclippings")] == [
        ("Text 1", "./bbc/1.jpg", "orig"),
        ("Text 1", "./bbc/2.jpg", "out_of_context"),
    ]
    with pytest.raises(InputError, match="dataset=newsclippings"):
        read_entry(path)
    write_file("visual_news/origin/data.json", index[:1])
    with pytest.raises(InputError, match="`image_id` 2"):
        read_entry(path, dataset="newsclippings")


def test_cosmos(write_file):
    row = {"img_local_path": "test/0.jpg", "caption1": "First", "caption2": "Second"}
    lines = "\n".join(json.dumps({**row, "context_label": label}) for label in (0, 1))
    path = write_file("annotations/test_data.json", lines, ["test/0.jpg"])
    records = read_entry(path, dataset="cosmos")
    assert [(r.text, r.fake_cls) for r in records] == [
        ("First", "orig"),
        ("First", "out_of_context"),
    ]
    assert read_entry(path, dataset="cosmos", columns={"text": "caption2"})[0].text == "Second"
    articles = {"img_local_path": "test/0.jpg", "articles": [{"caption": "A"}, {"caption": "B"}]}
    records = read_entry(write_file("annotations/val_data.json", articles), dataset="cosmos")
    assert [(r.text, r.fake_cls) for r in records] == [("A", None), ("B", None)]


@pytest.mark.parametrize(
    "columns",
    [
        {"image": "File", "text": "Title", "fake_cls": "y"},
        {"File": "image", "Title": "text", "y": "fake_cls"},
    ],
)
def test_columns_and_labels(write_file, columns):
    path = write_file(
        "a.csv", "File;Title;y\na.jpg;One;0\na.jpg;Two;1.0\na.jpg;Three;\n", ["a.jpg"]
    )
    records = read_entry(path, columns=columns, labels={0: "real", 1: "fake"})
    expected = [("One", "orig"), ("Two", "fake"), ("Three", None)]
    assert [(record.text, record.fake_cls) for record in records] == expected
    with pytest.raises(InputError, match=r"unknown fake_cls '0'.*val_file\.labels"):
        read_entry(path, columns=columns)


def test_a_refusal_lists_the_fields(verite):
    with pytest.raises(InputError, match=r"are: caption, image_path, label\..*dataset=verite"):
        read_entry(verite)
    with pytest.raises(InputError, match=r"no `title` field.*caption, image_path, label"):
        read_entry(verite, columns={"image": "image_path", "text": "title"})
    verite.write_text(VERITE.replace("label", "verdict"))
    with pytest.raises(InputError, match="no `label` field"):
        read_entry(verite, dataset="verite")
    with pytest.raises(InputError, match="each key must be one of id, image"):
        read_entry(verite, columns={"picture": "image_path"})


@pytest.mark.slow
def test_plain_labels_give_only_binary_metrics(run_test, write_file, tiny):
    path = write_file(
        "a.csv", "image,text,label\na.jpg,One,real\na.jpg,Two words,Fake\n", ["a.jpg"]
    )
    metrics = run_test(val_file=path, **tiny).metrics["hammer"]
    defined = {name for name, value in metrics.items() if value is not None}
    assert defined == {"AUC_cls", "ACC_cls", "EER_cls", "false_alarm_rate"}


@pytest.mark.parametrize("fake_class", ["fake", "face_swap&text_swap"])
@pytest.mark.slow
def test_unannotated_fakes_in_another_file_give_no_grounding_metrics(
    run_test, write_file, fake_class
):
    paths = [
        write_file(f"{index}.csv", f"image,text,label\na.jpg,Two words,{label}\n", ["a.jpg"])
        for index, label in enumerate(["real", fake_class])
    ]
    table = write_file("scores.csv", "row,score,box,words\n0,0.1,,\n1,0.9,,\n")
    metrics = run_test(val_file=paths, detector_table=table).metrics["hammer"]
    assert (metrics["AUC_cls"], metrics["IOU_score"], metrics["ACC_tok"]) == (100, None, None)


def test_an_empty_mapped_caption_stays_empty(write_file):
    path = write_file("a.csv", "image,title,caption\na.jpg,,Other\n", ["a.jpg"])
    assert read_entry(path, columns={"text": "title"})[0].text == ""


def test_a_leading_slash_may_stand_for_the_image_root(write_file, tmp_path):
    rows = [{"image": "/real/a.jpg"}, {"image": str(tmp_path / "set/real/a.jpg")}]
    path = write_file("a.json", rows, ["set/real/a.jpg"])
    sources = {record.source for record in read_entry(path, data_root=tmp_path / "set")}
    assert sources == {str(tmp_path / "set/real/a.jpg")}
    with pytest.raises(InputError, match=f"data_root={tmp_path}/set`"):
        read_entry(path)


def test_an_image_path_template(write_file):
    path = write_file("a.tsv", "ID\ttitle\n007\tOne\n", ["Photos/007.JPG"])
    (record,) = read_entry(path, columns={"image": "Photos/{ID}.JPG", "text": "title"})
    assert (record.id, record.image) == ("007", "Photos/007.JPG")
    with pytest.raises(InputError, match=r"lack a suffix: 007\.JPG"):
        read_entry(path, columns={"image": "Photos/{id}", "text": "title"})
    with pytest.raises(InputError, match="columns: name"):
        read_entry(path, columns={"image": "{name}.jpg"})


@pytest.mark.slow
def test_skip_missing_counts_the_rows_that_it_leaves_out(verite, write_file, run_test, capsys):
    (verite.parent / "images/true_7.jpg").unlink()
    with pytest.raises(InputError, match=r"2 of 3 images are missing.*`skip_missing: true`"):
        read_entry(verite, dataset="verite")
    entry = {"path": verite, "dataset": "verite", "skip_missing": True}
    run = run_test(
        val_file=entry, detector_table=write_file("s.csv", "row,score\n0,0\n1,0.5\n2,0.75")
    )
    assert [row["hammer_score"] for row in run.rows] == [pytest.approx(0.75)]
    assert (run.status, run.metrics["rows"]["skipped_missing"]) == (0, 2)
    assert "left out 2 of 3 rows" in capsys.readouterr().out
    with pytest.raises(InputError, match="3 of 3 images are missing"):
        read_entry(**entry, data_root=verite.parent / "images")


def test_labels_map_each_part(write_file):
    path = write_file("a.csv", "image,text,fake_cls\na.jpg,One,FAM & text_swap\n", ["a.jpg"])
    for only in (None, "text_swap&fam"):
        (record,) = read_entry(path, labels={"FAM": "face_attribute"}, only=only)
        assert record.fake_cls == "face_attribute&text_swap"


def test_only_validates_the_rows_that_it_keeps(write_file):
    rows = [{"fake_cls": "orig"}, {"fake_cls": "FAM"}, {"fake_cls": "fake", "fake_image_box": [1]}]
    path = write_file("a.json", [{"image": "a.jpg", **row} for row in rows], ["a.jpg"])
    assert [record.source_index for record in read_entry(path, only="orig")] == [0]
    with pytest.raises(InputError, match=r"^\S+, record 2: fake_image_box \[1\] is malformed"):
        read_entry(path, only="fake")
    with pytest.raises(InputError, match="unknown fake_cls 'FAM'"):
        read_entry(path, only="face_attribute")


def test_a_numeric_label_column_gets_a_hint(write_file, capsys):
    path = write_file("a.csv", "image,text,label\na.jpg,One,0\na.jpg,Two,1\n", ["a.jpg"])
    assert [record.fake_cls for record in read_entry(path)] == [None, None]
    assert "val_file.labels={0: real, 1: fake}" in capsys.readouterr().err


def test_a_template_needs_no_yaml_quotes_in_an_override():
    config = parse_config(DataConfig, {"val_file": "a.tsv"}, ["val_file.columns.image={id}.jpg"])
    assert config.val_file[0].columns == {"image": "{id}.jpg"}
