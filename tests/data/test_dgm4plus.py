"""DGM4+ in its author's layout, with made-up rows, and the `submit` command."""

import csv
import io
import json
import zipfile

import pytest
from PIL import Image

from sgs.base.errors import InputError
from sgs.cli import main
from sgs.config import DataConfig
from sgs.data.dgm4plus import describe_class_counts
from sgs.data.groups import assign_record_groups
from sgs.data.records import read_records
from sgs.evaluation.results.challenge import assign_submission_ids, predict_answer
from sgs.report.marks import list_word_marks

ORIGIN_FILE = "origin/donedata/DGM4AI_Origin.json"
CAPTION = "A judge speaks at a glass reef, looks worried."
POSITIONS = {"text_swap": list(range(9)), "text_attribute": [6, 7], "origin": []}
EDITED_WORDS = {**POSITIONS, "text_attribute": [7, 8]}
ROWS = [
    {
        "id": number,
        "image": (
            f"donedata\\o{number}.png"
            if name == "origin"
            else f"manipulation/{name}/{name}{number}.png"
        ),
        "text": CAPTION,
        "fake_cls": name,
        "fake_image_box": [],
        "fake_text_pos": positions,
    }
    for name, positions in POSITIONS.items()
    for number in range(4)
]


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "download/DGM4"
    for index, row in enumerate(ROWS):
        path = root / row["image"].replace("donedata\\", "origin/donedata/")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40 + index, 30)).save(path)
    (root / "metadata.json").write_text(json.dumps(ROWS[:8]))
    (root / "metadata.jsonl").write_text("\n".join(map(json.dumps, ROWS[:8])))
    (root / ORIGIN_FILE).write_text(json.dumps(ROWS[8:]))
    return root


def list_images(val_file, **keys):
    return [record.image for record in read_records(DataConfig(val_file=val_file, **keys))]


@pytest.mark.parametrize("dataset", ["dgm4plus", None])
@pytest.mark.parametrize("name", [".", "..", "metadata.json", "metadata.jsonl"])
def test_both_files_are_read(root, name, dataset, capsys):
    assert list_images(root / name, dataset=dataset) == [row["image"] for row in ROWS]
    assert "4 of 2,000 `origin`, 4 of 1,500 `text_swap`, 4 of 1,500" in capsys.readouterr().err


def test_no_row_is_read_twice(root):
    expected = [row["image"] for row in ROWS]
    assert list_images([root / "metadata.json", root / ORIGIN_FILE]) == expected
    (root / "metadata.json").write_text(json.dumps(ROWS))
    assert list_images(root) == expected
    for name in ("metadata.jsonl", ORIGIN_FILE):
        (root / name).unlink()
    (root / "metadata.json").rename(root / "merged.json")
    assert list_images(root, dataset="dgm4plus") == expected
    (root / "other.json").write_text("[]")
    with pytest.raises(InputError, match=r"merged\.json, .*other\.json"):
        list_images(root, dataset="dgm4plus")


def test_class_counts_are_compared_with_the_published_set(root, capsys):
    (root / ORIGIN_FILE).unlink()
    assert len(list_images(root, dataset="dgm4plus")) == 8
    note = capsys.readouterr().err
    assert "differ from the published set: 0 of 2,000 `origin`" in note and ORIGIN_FILE in note
    classes = ["scene_mismatch"] * 2000 + ["text_swap", "text_attribute"] * 1500
    assert "are complete" in describe_class_counts(classes)
    assert "differ" in describe_class_counts(classes[1:])


def test_ids_form_no_groups(root):
    records = read_records(DataConfig(val_file=root))
    assert len(set(assign_record_groups(records, list(map(str, range(12)))))) == 12
    entries = [
        {"path": root, "split": {"part": part, "tune_share": 0.5}} for part in ("tune", "test")
    ]
    tune, test = (read_records(DataConfig(val_file=entry)) for entry in entries)
    assert sorted(record.source_index for record in tune + test) == list(range(12))
    assert {record.id for record in tune} & {record.id for record in test}


def test_attribute_words_are_corrected(root):
    records = read_records(DataConfig(val_file=root))
    assert [list(record.edited_word_indices) for record in records[::4]] == [*EDITED_WORDS.values()]


@pytest.mark.parametrize("has_types", [False, True])
@pytest.mark.slow
def test_right_answers_score_one_and_none_is_lost(root, tmp_path, run_test, capsys, has_types):
    answers = [
        {"row": index, "score": 0.9, "box": [5, 5, 20, 20], "words": EDITED_WORDS[row["fake_cls"]]}
        | ({"types": [row["fake_cls"]] * (row["fake_cls"] != "origin")} if has_types else {})
        for index, row in enumerate(ROWS)
    ]
    (tmp_path / "answers.json").write_text(json.dumps(answers))
    run = run_test(val_file=root.parent, detector_table=tmp_path / "answers.json")
    assert len(run.metrics["hashes"]["data"]) == 2 and not run.metrics["slices"]["outlet"]
    assert any("4 of 2,000" in note for note in run.metrics["notes"])
    assert main(["submit", "--run", str(run.directory), "--out", str(tmp_path / "a.zip")]) == 0
    output = capsys.readouterr().out
    assert "score             1.0000" in output and "12 rows share their id" in output
    with zipfile.ZipFile(tmp_path / "a.zip") as file:
        table = list(csv.DictReader(io.TextIOWrapper(file.open("classification.csv"))))
        words = json.load(file.open("text_grounding.json"))
    assert [row["manipulation_type"] for row in table] == [row["fake_cls"] for row in ROWS]
    assert [words[row["id"]] for row in table] == [row["fake_text_pos"] for row in ROWS]
    assert table[0]["id"] == "0_text_swap0"


@pytest.mark.parametrize(
    ("box", "words", "caption_score", "expected"),
    [
        ([1, 1, 9, 9], None, 0.8, "origin"),
        (None, [], 0.8, "origin"),
        (None, None, 0.8, "text_swap"),
        ([1, 1, 9, 9], None, 0.9, "text_swap"),  # A caption cue raised the score.
    ],
)
def test_a_detection_without_words(box, words, caption_score, expected):
    row = {"hammer_score": 0.8, "hammer_flag": True, "hammer_box": box, "hammer_words": words}
    row |= {"caption_score": caption_score, "fused_flag": None, "error": None, "text": CAPTION}
    answer = predict_answer(row)
    assert answer.manipulation_type == expected
    assert (answer.confidence > 0.5) == (expected != "origin")


def test_only_repeated_ids_are_renamed():
    pairs = [(7, "a.jpg"), (1, "x/a.jpg"), (1, "x\\b.jpg"), (2, "c.jpg"), (2, "c.jpg")]
    rows = [{"id": row_id, "image": image} for row_id, image in pairs]
    assert assign_submission_ids(rows) == ["7", "1_a", "1_b", "2_c_3", "2_c_4"]


@pytest.mark.slow
def test_token_metrics_use_the_edited_words(root, tmp_path, run_test):
    answers = [
        {"row": index, "score": 0.9, "words": EDITED_WORDS[row["fake_cls"]]}
        for index, row in enumerate(ROWS)
    ]
    (tmp_path / "answers.json").write_text(json.dumps(answers))
    run = run_test(val_file=root, detector_table=tmp_path / "answers.json")
    assert run.metrics["hammer"]["F1_tok"] == 100
    marks = list_word_marks(run.rows[4])
    assert [mark.text for mark in marks if "truth" in mark.owners] == ["looks", "worried."]


def test_make_crops_reads_both_files(root, tmp_path):
    arguments = ["--data", root / "metadata.json", "--out_dir", tmp_path / "crops"]
    assert main(["make_crops", "--segmenter", "centre", *map(str, arguments)]) == 0
    assert len(list(tmp_path.glob("crops/fg/*.png"))) == len(ROWS)
