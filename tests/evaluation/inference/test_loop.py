"""The `test` command, from a config to its files."""

import errno
import itertools
import json
import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from sgs.base.errors import InputError
from sgs.cli import main
from sgs.evaluation.inference.detector_stages import DetectorStage

pytestmark = pytest.mark.slow


@pytest.fixture
def data(tmp_path, fixture_records):
    """A copy of the fixture that a test may change."""
    shutil.copytree(fixture_records.parents[2], tmp_path / "data")
    return tmp_path / "data/DGM4/metadata/test.json"


@pytest.fixture
def computed_rows(monkeypatch):
    """The rows on which HAMMER has run."""
    rows, load_model = [], DetectorStage.load_model

    def record_rows(model, batch):
        rows.extend(item.row for item in batch.items)
        return model(batch)

    monkeypatch.setattr(
        DetectorStage, "load_model", lambda *args: partial(record_rows, load_model(*args))
    )
    return rows


def edit_record(data, row, **fields):
    records = json.loads(data.read_text())
    records[row] |= fields
    data.write_text(json.dumps(records))
    return data.parents[2] / records[row]["image"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def test_the_original_s_command_line(tmp_path, tiny, data, capsys):
    keys = {key: value for key, value in tiny.items() if key != "checkpoint"}
    (tmp_path / "test.yaml").write_text(json.dumps({**keys, "val_file": [str(data)], "temp": 0.07}))
    (run := tmp_path / "out/mine").mkdir(parents=True)
    shutil.copy(tiny["checkpoint"], run / "checkpoint_07.pth")
    flags = "--launcher pytorch --rank 0 --log_num mine --dist-url tcp://127.0.0.1:10031"
    flags += " --token_momentum --world_size 1 --test_epoch 07"
    where = ["--config", str(tmp_path / "test.yaml"), "--output_dir", str(run.parent)]
    assert main(["test", *where, *flags.split()]) == 0
    line = json.loads((run / "evaluation/results_all.txt").read_text())
    assert len(line) == 23 and line["epoch"] == "07"
    assert f"{float(line['val_AUC_cls']):.2f}" in capsys.readouterr().out
    tables = ["table_all.compact.tex", "table_all.csv", "table_all.md", "table_all.tex"]
    names = ["metrics_all.json", "predictions_all.jsonl", "report_all.html", "results_all.txt"]
    assert sorted(read_files(run / "evaluation")) == [*names, "shell_all.txt", *tables]


def test_runs_on_different_data_get_different_directories(tmp_path, tiny, data):
    overrides = [f"{key}={value}" for key, value in {**tiny, "val_file": data}.items()]
    command = ["test", "--config", "hammer", "--output_dir", str(tmp_path / "out"), *overrides]
    main(command)
    main(command)
    edit_record(data, 0, text="Another caption")
    main(command)
    assert len(list(tmp_path.glob("out/*/evaluation/metrics_all.json"))) == 2


def test_check_reports_everything_and_loads_nothing(run_test, tiny, data, computed_rows, capsys):
    assert run_test("--check", **tiny, val_file=data).status == 0 and not computed_rows
    edit_record(data, 3, fake_cls="swap").unlink()
    edit_record(data, 4).unlink()
    assert run_test(val_file=data).status == 2
    message = capsys.readouterr().err
    assert all(part in message for part in ("3 problems", "github.com", "record 3", "record 4"))


def test_batches_and_workers_do_not_change_a_row(run_test, tiny, data, tmp_path):
    edit_record(data, 4, image="DGM4/origin/synthetic/00.png")
    together = run_test(**tiny, val_file=data, workers=2).rows
    shutil.rmtree(tmp_path / "results")
    alone = run_test(**tiny, val_file=data, batch_size_val=1).rows
    assert [row["row"] for row in together] == list(range(16))
    for first, second in zip(together, alone, strict=True):
        assert first["hammer_score"] == pytest.approx(second["hammer_score"], abs=1e-6)
        assert first["hammer_box"] == pytest.approx(second["hammer_box"], abs=2e-3)


def test_worker_processes_give_the_same_rows(run_test, tiny, data, tmp_path, monkeypatch):
    edit_record(data, 3).write_text("not an image")
    keys = {**tiny, "val_file": data, "batch_size_val": 3}
    expected = run_test(**keys).rows
    assert expected[3]["error"]
    shutil.rmtree(tmp_path / "results")
    monkeypatch.setattr("sgs.evaluation.inference.batches.MIN_PROCESS_ROWS", 16)
    monkeypatch.setattr("sgs.data.decoding.decode_record_image", None)  # In this process only.
    assert run_test(**keys, workers=2).rows == expected


def test_outputs_are_reused_only_while_their_inputs_are_unchanged(
    run_test, tiny, data, computed_rows, tmp_path
):
    def rerun(**keys):
        computed_rows.clear()
        assert run_test(**{**tiny, **keys}, val_file=data).status == 0
        return sorted(computed_rows)

    assert len(rerun()) == 16
    edit_record(data, 1, fake_cls="face_attribute")
    assert rerun(batch_size_val=3) == []
    edit_record(data, 2, text="Goalkeeper frowns")
    Image.new("RGB", (400, 300), "red").save(edit_record(data, 9))
    assert rerun() == [2, 9]
    assert len(rerun(max_words=5)) == len(rerun(precision="fast")) == 16
    weights = bytearray(Path(tiny["checkpoint"]).read_bytes())
    weights[len(weights) // 2] ^= 1
    (tmp_path / "other.pth").write_bytes(weights)
    assert len(rerun(checkpoint=tmp_path / "other.pth")) == 16


@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.99999])
def test_a_run_killed_at_any_byte_ends_with_the_same_files(run_test, tiny, data, tmp_path, kept):
    directory = run_test(**tiny, val_file=data, batch_size_val=1).directory
    expected = read_files(directory)
    (stored,) = tmp_path.glob("results/outputs/hammer-*/*.jsonl")
    stored.write_bytes(stored.read_bytes()[: int(kept * stored.stat().st_size)])
    (partial := directory / ".0123abcd.predictions_all.jsonl").touch()
    assert read_files(run_test(**tiny, val_file=data, batch_size_val=1).directory) == expected
    assert not partial.exists()


def test_a_full_disk_loses_two_batches(run_test, tiny, data, computed_rows, monkeypatch, capsys):
    original, write_count = Path.open, itertools.count()

    def open_until_full(path, mode="r", *args, **kwargs):
        if mode == "ab" and path.parent.name.startswith("hammer") and next(write_count):
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(path, mode, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_until_full)
        assert run_test(**tiny, val_file=data, batch_size_val=4).status == 2
    assert "No space left" in capsys.readouterr().err
    assert run_test(**tiny, val_file=data, batch_size_val=4).status == 0
    assert len(computed_rows) == 16 + 2 * 4


def test_an_error_in_the_last_write_fails_the_run(run_test, tiny, data, monkeypatch, capsys):
    def generate_outputs(batch):
        raise InputError("conversion failed")
        yield

    monkeypatch.setattr(DetectorStage, "load_model", lambda *_: generate_outputs)
    assert run_test(**tiny, val_file=data, limit=2).status == 2
    assert "conversion failed" in capsys.readouterr().err


def test_a_repeated_row_is_computed_once_across_batches(run_test, tiny, data, computed_rows):
    data.write_text(json.dumps(json.loads(data.read_text())[:1] * 6))
    rows = run_test(**tiny, val_file=data, batch_size_val=1).rows
    assert len(computed_rows) == len({row["hammer_score"] for row in rows}) == 1


def test_a_second_run_cannot_write_to_the_directory(run_test, tiny, data, capsys):
    directory = run_test(**tiny, val_file=data).directory
    with FileLock(directory / ".lock_all"):
        assert run_test(**tiny, val_file=data).status == 2
    assert "Another run" in capsys.readouterr().err


def test_unusual_rows_are_scored_or_become_errors(run_test, tiny, data, photos):
    edit_record(data, 0).write_bytes(b"not a picture" * 30)
    edit_record(data, 1, fake_image_box=[900, 900, 950, 950])
    photos["coffee"].save(cut := edit_record(data, 3), format="JPEG")
    cut.write_bytes(cut.read_bytes()[:9000])
    Image.new("L", (1, 1)).save(edit_record(data, 9, text=""))
    Image.new("RGB", (20_000, 3)).save(edit_record(data, 10, text="新しい図書館 🎉", fake_cls=None))
    run = run_test(**tiny, val_file=data)
    rows, counts = run.rows, run.metrics["rows"]
    assert run.status == 1
    assert [row["row"] for row in rows if row["hammer_score"] is None] == [0, 1]
    assert "not an image" in rows[0]["error"] and "outside" in rows[1]["error"]
    assert "truncated" in rows[3]["notes"][0] and "cut" in rows[8]["notes"][0]
    assert (counts["errors"], counts["unlabelled"], counts["in_metrics"]) == (2, 1, 13)


def test_rows_that_would_distort_the_metrics_are_errors(run_test, tiny, data, photos):
    edit_record(data, 1, fake_image_box=[-90, 10, 40, 60])
    photos["coffee"].save(cut := edit_record(data, 3), format="JPEG")
    cut.write_bytes(cut.read_bytes()[:9000])
    dgm4 = run_test(**tiny, val_file=data, limit=4, name="dgm4")
    assert dgm4.metrics["rows"]["truncated"] == 1 and "1 rows have a trunc" in str(dgm4.metrics)
    run = run_test(**tiny, val_file=data, limit=4, dataset="custom")
    assert "half its area" in run.rows[1]["error"] and "truncated" in run.rows[3]["error"]
    counts = run.metrics["rows"]["by_metric"]
    assert (counts["AUC_cls"], counts["IOU_boxed"], counts["false_alarm_rate"]) == (2, 1, 1)


def test_word_labels_follow_the_data_set_s_convention(tiny, data):
    from sgs.config import EvalConfig
    from sgs.evaluation.results.evaluation import check_inputs, infer_records

    edit_record(data, 0, text="a well-known man wins", fake_cls="text_swap", fake_text_pos=[3])
    for dataset, marked in (("dgm4", 3), ("custom", 4)):
        config = EvalConfig(**tiny, val_file=data, dataset=dataset, limit=1)
        labels = infer_records(*check_inputs(config)).labels
        assert np.flatnonzero(labels.pieces).tolist() == [marked]


@pytest.fixture
def table_cue(tmp_path):
    """Config keys for a cue that flags rows 0, 4, 8 and 12, and abstains on row 1."""
    lines = [f"{row};{'' if row == 1 else '0,9' if row % 4 == 0 else '0,1'}" for row in range(16)]
    (tmp_path / "cue.csv").write_text("\n".join(["Row;Score", *reversed(lines)]))
    return {
        "sgs": {"head": False, "tables": {"mine": tmp_path / "cue.csv"}},
        "fusion": {"weights": {"mine": 1}, "threshold": 0.5},
    }


def test_the_cascade_skips_hammer_and_fills_in_later(
    run_test, tiny, data, table_cue, computed_rows
):
    skipping = run_test("fusion.cascade=skip", **tiny, **table_cue, val_file=data, name="skip")
    assert sorted(computed_rows) == [row for row in range(16) if row % 4]
    assert [row["row"] for row in skipping.rows if row["hammer_score"] is None] == [0, 4, 8, 12]
    assert all(row["fused_flag"] for row in skipping.rows[::4])
    assert skipping.metrics["hammer"] is None and skipping.metrics["abstained"] == 100 / 16
    assert run_test(**tiny, **table_cue, val_file=data).metrics["hammer"]["AUC_cls"] is not None
    assert sorted(computed_rows) == list(range(16))
    again = run_test("fusion.cascade=skip", **tiny, **table_cue, val_file=data, name="again")
    assert again.rows == skipping.rows


def test_a_score_table_is_a_base_detector(run_test, data, tmp_path, capsys):
    records = json.loads(data.read_text())
    lines = [f"{r['id']},{0.25 if r['fake_cls'] == 'orig' else 1}" for r in records]
    (tmp_path / "base.csv").write_text("\n".join(["id,score", *lines]))
    keys = {"val_file": data, "detector_table": {"path": tmp_path / "base.csv", "on": "id"}}
    run = run_test(**keys)
    assert run.metrics["hammer"]["ACC_cls"] == 100
    assert run.rows[0]["hammer_score"] == pytest.approx(0.25)
    edit_record(data, 1, id=1000)
    assert run_test(**keys).status == 2 and "ambiguous" in capsys.readouterr().err


def test_two_processes_give_one_process_s_predictions(run_test, tiny, data, tmp_path):
    edit_record(data, 5).write_bytes(b"broken" * 50)
    edit_record(data, 6).write_bytes(b"ruined" * 50)
    expected = run_test(**tiny, val_file=data, limit=15, batch_size_val=2).rows
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    tool = Path(__file__).parents[3] / "tools/test.py"
    arguments = ["--config", tmp_path / "run.yaml", "--output_dir", tmp_path / "two"]
    command = [sys.executable, "-m", *launcher, f"--master_port={port}", tool, *arguments]
    subprocess.run(command, timeout=240, capture_output=True, check=False)
    (predictions,) = tmp_path.glob("two/*/evaluation/predictions_all.jsonl")
    rows = list(map(json.loads, predictions.read_text().splitlines()))
    assert [(row["row"], row["error"]) for row in rows] == [
        (r["row"], r["error"]) for r in expected
    ]
    scores = [row["hammer_score"] for row in expected]
    assert [row["hammer_score"] for row in rows] == pytest.approx(scores, abs=2e-5)
    shares = [len(f.read_text().splitlines()) - 1 for f in tmp_path.glob("two/outputs/hammer*/*")]
    assert len(shares) == 2 and sum(shares) == 13


def test_unreadable_files_with_equal_content_are_each_named(tiny, tmp_path, run_test):
    for name in ("first.jpg", "second.jpg"):
        (tmp_path / name).write_bytes(b"")
    (data := tmp_path / "data.csv").write_text("image,text\nfirst.jpg,a\nsecond.jpg,b\n")
    assert all(row["image"] in row["error"] for row in run_test(**tiny, val_file=data).rows)
