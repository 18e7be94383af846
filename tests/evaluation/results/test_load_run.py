import json

import pytest

from sgs.base.errors import InputError
from sgs.commands.calibrate import run_calibrate
from sgs.evaluation.results.reading import load_run
from sgs.fusion.calibration import Calibration

pytestmark = pytest.mark.slow  # The tiny detector downloads BERT's vocabulary.


@pytest.fixture
def run(run_test, tiny, photos, tmp_path):
    photos["rocket"].save(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("not a picture")
    (tmp_path / "data.csv").write_text("id,image,text\n007,a.png,NA\n1e3,b.png,2020-01-01\n")
    return run_test(**tiny, val_file=tmp_path / "data.csv")


def test_a_run_loads_by_any_of_its_paths_with_text_kept_as_text(run):
    for path in (
        str(run.directory.parent),
        run.directory,
        run.directory / "predictions_data.jsonl",
    ):
        frame = load_run(path)
        assert frame.id.tolist() == ["007", "1e3"]
        assert frame.text.tolist() == ["NA", "2020-01-01"]
    assert frame.hammer_score[0] == run.rows[0]["hammer_score"]
    assert frame.hammer_score.isna().tolist() == frame.error.notna().tolist() == [False, True]
    assert frame.fused_score.dtype == float
    assert len(frame[frame.hammer_flag]) + len(frame[~frame.hammer_flag]) == 1


def test_what_is_not_one_run_of_this_format_is_refused(run, tmp_path):
    with pytest.raises(InputError, match="no run at"):
        load_run(tmp_path / "absent")
    for other in (run.directory / "metrics_data.json", tmp_path / "data.csv"):
        with pytest.raises(InputError, match="predictions"):
            load_run(other)
    (newer := run.directory / "predictions_new.jsonl").write_text(json.dumps({"version": 99}))
    with pytest.raises(InputError, match="newer release"):
        load_run(newer)
    with pytest.raises(InputError, match="several predictions files"):
        load_run(run.directory)


@pytest.mark.parametrize("field", ["id", "fake_cls", "error", "fused_flag"])
def test_a_row_that_lacks_a_field_is_refused(run, tmp_path, field):
    row = {key: value for key, value in run.rows[0].items() if key != field}
    (tmp_path / "cut.jsonl").write_text(json.dumps(row))
    with pytest.raises(InputError, match="not a row of predictions"):
        load_run(tmp_path / "cut.jsonl")


def test_a_cue_keeps_its_name_for_load_run_and_calibrate(run_test, fixture_records, tmp_path):
    (tmp_path / "cue.csv").write_text("row,score\n" + "".join(f"{n},{n}\n" for n in range(16)))
    run = run_test(
        val_file=fixture_records,
        hammer=False,
        sgs={"head": False, "tables": {"My Cue": tmp_path / "cue.csv"}},
        fusion={"weights": {"My Cue": 1}, "threshold": 8},
    )
    assert load_run(run.directory)["cue_My Cue"].tolist() == list(range(16))
    run_calibrate([run.directory], 0.5, tmp_path / "calibration.json", overwrite=False)
    assert Calibration.load(tmp_path / "calibration.json").cues == ("My Cue",)


def test_predictions_may_exceed_the_size_limit_of_records(run, monkeypatch):
    monkeypatch.setattr("sgs.data.tables.MAX_TABLE_BYTES", 10)
    assert len(load_run(run.directory)) == 2
