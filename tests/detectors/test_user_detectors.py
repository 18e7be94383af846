"""A user's class or table as the base detector."""

import json

import pytest

import sgs

pytestmark = pytest.mark.slow

PLUGIN = """
from sgs.detectors.detection import Detection

class Mine:
    outputs = {outputs}

    def __init__(self, checkpoint=None, score: float = 0.75):
        self.score = score

    def __call__(self, samples):
        return [{result} for sample in samples]
"""
GROUNDED = "Detection(self.score, ['face_swap'], (1, 2, *sample.image.size), [1])"


@pytest.fixture
def write_plugin(tmp_path):
    def write(result=GROUNDED, outputs=("types", "box", "words")):
        (tmp_path / "mine.py").write_text(PLUGIN.format(result=result, outputs=outputs))
        return f"{tmp_path}/mine.py:Mine"

    return write


def test_a_class_is_evaluated_stored_and_named(run_test, write_plugin, fixture_records):
    detector = {"type": write_plugin(), "score": 0.9}
    keys = {"val_file": fixture_records, "limit": 4, "detector": detector}
    run = run_test(**keys)
    row = run.rows[0]
    assert run.metrics["detector"] == "Mine" and row["hammer_score"] == pytest.approx(0.9)
    assert row["hammer_box"] == pytest.approx([1, 2, row["width"], row["height"]], abs=1e-3)
    assert row["hammer_types"] == ["face_swap"]
    assert [word["index"] for word in row["hammer_words"]] == [1]
    assert run_test(name="stored", **keys).rows == run.rows


def test_a_class_may_return_scores_and_needs_no_checkpoint(write_plugin, photos):
    overrides = [f"detector={write_plugin('self.score', ())}", "sgs=false"]
    verdict = sgs.Detector.load(overrides=overrides).predict(photos["rocket"], "A launch")
    assert verdict.hammer_score == pytest.approx(0.75) and verdict.hammer_types is None


@pytest.mark.parametrize(
    ("result", "outputs", "message"),
    [
        ("None", (), "the score is None"),
        ("3.0", (), "outside 0 to 1"),
        (GROUNDED, ("types",), "'box' is not declared"),
        ("Detection(0.5, words=[99])", ("words",), "out of range"),
        ("0.5", ("boxes",), "`outputs` must be"),
    ],
)
def test_invalid_results_are_refused(
    run_test, write_plugin, fixture_records, capsys, result, outputs, message
):
    run = run_test(val_file=fixture_records, detector=write_plugin(result, outputs), limit=1)
    assert run.status == 2 and message in capsys.readouterr().err


def test_exported_outputs_read_back_the_same(run_test, tiny, fixture_records, tmp_path):
    original = run_test(val_file=fixture_records, **tiny)
    assert any(row["hammer_words"] for row in original.rows)
    frame = sgs.load_run(original.directory)
    names = {f"hammer_{name}": name for name in ("score", "types", "box", "words")}
    frame[["row", *names]].rename(columns=names).to_csv(tmp_path / "export.csv")
    for table in (tmp_path / "export.csv", original.directory / "predictions_all.jsonl"):
        run = run_test(name=table.suffix[1:], val_file=fixture_records, detector_table=table)
        for row, expected in zip(run.rows, original.rows, strict=True):
            assert row["hammer_box"] == pytest.approx(expected["hammer_box"], abs=1.1e-3)
            for name in ("hammer_flag", "hammer_types", "hammer_words"):
                assert row[name] == expected[name]
        for name in ("AUC_cls", "OF1", "IOU_score"):
            expected = original.metrics["hammer"][name]
            assert run.metrics["hammer"][name] == pytest.approx(expected, abs=1e-2)


def test_fusion_keeps_a_table_s_box_and_words(run_test, fixture_records, tmp_path):
    (table := tmp_path / "t.csv").write_text(
        "row;score;types;box;words\n0;0,2;face_swap&text_swap;10 20 50 60;0, 2\n1.0;0,1;;;\n"
    )
    run = run_test(
        val_file=fixture_records,
        limit=2,
        detector_table={"path": table, "name": "ASAP"},
        sgs={"head": False, "tables": {"cue": table}},
        fusion={"raw_cues": True, "weights": {"cue": 1}, "threshold": 0.15},
    )
    first, second = run.rows
    assert run.metrics["detector"] == "ASAP"
    assert (first["hammer_flag"], first["fused_flag"], second["fused_flag"]) == (False, True, False)
    assert (first["fused_box"], second["fused_box"]) == ([10, 20, 50, 60], None)
    assert [word["index"] for word in first["fused_words"]] == [0, 2]
    assert first["hammer_types"] == ["face_swap", "text_swap"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"types": ["face_swp"]}, "line 1: unknown type 'face_swp'. Did you mean 'face_swap'"),
        ({"box": [50, 50, 10, 10]}, "inverted"),
        ({"box": [1, 2, 3]}, "malformed"),
        ({"box": [0.1, 0.2, 0.5, 0.6]}, "look normalized"),
        ({"box": [0.1, 0.2, 1.003, 0.6]}, "look normalized"),
        ({"words": [99]}, "out of range"),
        ({"words": ["mayor"]}, "malformed"),
    ],
)
def test_invalid_cells_are_refused(run_test, fixture_records, tmp_path, capsys, cells, message):
    row = json.dumps({"row": 0, "score": 0.5, **cells})
    (table := tmp_path / "t.jsonl").write_text(f'{row}\n{{"row": 1, "score": 0.5}}\n')
    run = run_test(val_file=fixture_records, limit=2, detector_table=table)
    assert run.status == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize("xmax", [0.9, 1.003])
def test_a_class_s_boxes_in_fractions_are_refused(
    run_test, write_plugin, fixture_records, capsys, xmax
):
    detector = write_plugin(f"Detection(0.9, box=(0.1, 0.2, {xmax}, 0.6))", ("box",))
    for _ in ("computed", "stored"):
        assert run_test(val_file=fixture_records, limit=2, detector=detector).status == 2
        assert "look normalized" in capsys.readouterr().err


def test_a_box_at_the_origin_is_accepted_among_boxes_in_pixels(run_test, fixture_records, tmp_path):
    (table := tmp_path / "t.csv").write_text("row,score,box\n0,0.1,0 0 0.5 0.6\n1,0.9,5 5 40 50\n")
    assert run_test(val_file=fixture_records, limit=2, detector_table=table).status == 0
