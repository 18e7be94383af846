"""Rows, images and runs are identified by content, and no result is overwritten."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.sparse.csgraph import connected_components

from sgs.base.files import hash_file
from sgs.base.store import hash_values
from sgs.cli import main
from sgs.config import DataConfig, EvalConfig, parse_config
from sgs.config.head import HeadConfig
from sgs.data.groups import assign_groups
from sgs.data.records import read_records
from sgs.evaluation.results.evaluation import check_inputs, evaluate_config, infer_records
from sgs.fusion.calibration import Calibration

pytestmark = pytest.mark.slow

SCORES = [0.7, 0.8, 0.2, 0.3, 0.95, 0.85]
CLASSES = ["text_swap"] * 2 + ["orig"] * 2 + ["face_swap"] * 2


def write_records(directory, classes, first_width=1, name="data.json"):
    """Write distinct images, named from img0.png, and records with no ids."""
    directory.mkdir(exist_ok=True)
    rows = [{"image": f"img{n}.png", "text": "a b", "fake_cls": c} for n, c in enumerate(classes)]
    for width, row in enumerate(rows, start=first_width):
        Image.new("L", (width, 2)).save(directory / row["image"])
    (directory / name).write_text(json.dumps(rows))
    return directory / name


def write_scores(path, scores, key="row"):
    keys = [f"img{n}.png" if key == "image" else n for n in range(len(scores))]
    rows = [f"{name},{score}" for name, score in zip(keys, scores, strict=True)]
    path.write_text("\n".join([f"{key},score", *rows]))
    return path


def get_cue_keys(table, **table_keys):
    return {
        "sgs": {"head": False, "tables": {"mine": {"path": table, **table_keys}}},
        "fusion": {"weights": {"mine": 1}, "threshold": 0.5},
    }


@pytest.mark.parametrize(("scores", "status"), [(SCORES, 0), (SCORES[2:], 0), (SCORES[1:], 2)])
def test_a_table_joins_on_the_file_or_the_selection(run_test, tmp_path, scores, status):
    entry = {"path": write_records(tmp_path, CLASSES), "only": ["orig", "face_swap"]}
    run = run_test(val_file=entry, detector_table=write_scores(tmp_path / "s.csv", scores))
    assert run.status == status
    if status == 0:
        assert [row["hammer_score"] for row in run.rows] == pytest.approx(SCORES[2:])
        assert run.metrics["hammer"]["AUC_cls"] == 100


def test_a_join_on_image_refuses_two_images_of_one_name(run_test, tmp_path, capsys):
    files = [
        write_records(tmp_path / "real", ["orig"]),
        write_records(tmp_path / "fake", CLASSES, 9),
    ]
    table = {"path": write_scores(tmp_path / "s.csv", SCORES, "image"), "on": "image"}
    assert run_test(val_file=files, detector_table=table).status == 2
    assert "ambiguous" in capsys.readouterr().err


def remove_image_hashes(run):
    rows = [{k: v for k, v in row.items() if k != "image_sha256"} for row in run.rows]
    next(run.directory.glob("predictions_*")).write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("has_hashes", [True, False])
def test_calibrate_and_compare_identify_images_by_content(run_test, tmp_path, capsys, has_hashes):
    runs = {}
    for name, count, width in (("a", 30, 1), ("b", 20, 31), ("copy", 20, 31), ("c", 20, 51)):
        data = write_records(tmp_path / name, ["orig"] * count, width)
        keys = get_cue_keys(write_scores(tmp_path / f"{name}.csv", range(count)))
        runs[name] = run_test(name=name, val_file=data, hammer=False, **keys)
        if not has_hashes:
            remove_image_hashes(runs[name])
    a, b, copy, c = (str(run.directory) for run in runs.values())
    assert main(["calibrate", "--run", a, b, copy, "--out", str(tmp_path / "c.json")]) == 0
    assert "50 authentic photos" in capsys.readouterr().out
    compare = ["ablate", "--output_dir", str(tmp_path), "--compare", b]
    assert (main([*compare, copy]), main([*compare, c])) == (0, 2)
    assert "different content" in capsys.readouterr().err


def test_tuning_drops_the_rows_whose_images_are_reported(tmp_path, capsys):
    tune_file = write_records(tmp_path, ["orig", "face_swap"] * 15)
    (tmp_path / "val.json").write_text(json.dumps(json.loads(tune_file.read_text())[20:]))
    # The cue separates the classes only on the reported rows.
    scores = write_scores(tmp_path / "s.csv", [1, 0] * 10 + [0, 1] * 5, "image")
    keys = {"val_file": tmp_path / "val.json", "hammer": False, "report": False}
    keys |= {"ablation": {"tune_file": tune_file, "grid": {}}, **get_cue_keys(scores, on="image")}
    (config := tmp_path / "config.yaml").write_text(json.dumps(keys, default=str))
    assert main(["ablate", "--config", str(config), "--output_dir", str(tmp_path), "-l", "r"]) == 0
    assert "10 tuning rows are left out" in capsys.readouterr().out
    lines = (tmp_path / "r/ablation/sweep.csv").read_text().splitlines()
    configured = dict(zip(lines[0].split(","), lines[2].split(","), strict=True))
    assert (configured["tune_AUC_cls"], configured["AUC_cls"]) == ("0.0", "100.0")


def test_a_split_keeps_copies_of_an_image_together(tmp_path):
    path = write_records(tmp_path, ["orig"] * 60)
    for index in range(30):
        shutil.copy(tmp_path / f"img{index}.png", tmp_path / f"img{index + 30}.png")
    tune, test = (
        {
            hash_file(r.source)
            for r in read_records(DataConfig(val_file={"path": path, "split": part}))
        }
        for part in ("tune", "test")
    )
    assert tune.isdisjoint(test) and len(tune | test) == 30


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_the_connected_components(seed):
    ids, hashes = np.random.default_rng(seed).integers(-9, 70, (2, 80))
    linked = sum((keys[:, None] == keys) & (keys >= 0) for keys in (ids, hashes))
    expected = connected_components(linked)[1]
    groups = assign_groups(*([str(k) if k >= 0 else None for k in keys] for keys in (ids, hashes)))
    assert ((groups[:, None] == groups) == (expected[:, None] == expected)).all()


def test_a_table_s_large_logits_keep_their_order_and_it_lacks_other_outputs(run_test, tmp_path):
    data = write_records(tmp_path, ["orig"] * 3 + ["text_swap"] * 3)
    rows = [
        {**row, "fake_text_pos": [0] * (row["fake_cls"] != "orig")}
        for row in json.loads(data.read_text())
    ]
    data.write_text(json.dumps(rows))
    table = write_scores(tmp_path / "s.csv", [18, 19, 20, 25, 30, 40])
    run = run_test("detector_table.scale=logit", val_file=data, detector_table=table, report=True)
    defined = {name for name, value in run.metrics["hammer"].items() if value is not None}
    assert defined == {"AUC_cls", "ACC_cls", "EER_cls", "false_alarm_rate"}
    assert run.metrics["hammer"]["AUC_cls"] == 100 and run.rows[0]["hammer_words"] is None
    assert (
        main(["ablate", "--compare", *[str(run.directory)] * 2, "--output_dir", str(tmp_path)]) == 0
    )
    header, line, _ = next(tmp_path.glob("*/comparison/summary.csv")).read_text().splitlines()
    compared = dict(zip(header.split(","), line.split(","), strict=True))
    assert (compared["AUC_cls"], compared["F1_tok"], compared["IOU_score"]) == ("100.0", "", "")


def test_the_default_run_name_covers_the_content_of_each_input(tmp_path, tiny):
    data = write_records(tmp_path, CLASSES)
    checkpoint = Path(shutil.copy(tiny["checkpoint"], tmp_path))
    table, calibration = write_scores(tmp_path / "s.csv", SCORES), tmp_path / "c.json"
    Calibration.fit({"mine": SCORES}, 0.5, {"mine": 1}).save(calibration)
    keys = {**tiny, **get_cue_keys(table), "val_file": data, "checkpoint": checkpoint}
    keys["fusion"] = {"calibration": calibration}
    hashes = [
        evaluate_config(parse_config(EvalConfig, keys), tmp_path).provenance.hashes["inputs"]
        for _ in range(2)
    ]
    for path in (checkpoint, table, calibration, data, tmp_path / "img0.png"):
        path.write_bytes(path.read_bytes() + b"\n")
        hashes.append(
            evaluate_config(parse_config(EvalConfig, keys), tmp_path).provenance.hashes["inputs"]
        )
    assert hashes[0] == hashes[1] and len(set(hashes)) == 6


def test_one_log_num_keeps_every_run_s_results(run_test, tmp_path):
    keys = {"detector_table": write_scores(tmp_path / "s.csv", SCORES)}
    for name in ("news.v1.json", "news.v2.json"):
        run = run_test(val_file=write_records(tmp_path, CLASSES, name=name), report=True, **keys)
    first = (run.directory / "predictions_news.v2.jsonl").read_bytes()
    write_scores(tmp_path / "s.csv", SCORES[::-1])
    run_test(val_file=tmp_path / "news.v2.json", **keys)
    assert [path.name for path in run.directory.glob("*.html")] == ["report_news.v1.html"]
    (archive,) = run.directory.parent.glob("superseded/*")
    assert (archive / "predictions_news.v2.jsonl").read_bytes() == first
    assert (archive / "report_news.v2.html").is_file()


def test_a_closed_pipe_loses_no_file(tmp_path):
    data, table = write_records(tmp_path, CLASSES), write_scores(tmp_path / "s.csv", SCORES)
    command = [sys.executable, Path(__file__).parents[3] / "tools/test.py", "--config", "hammer"]
    command += [f"val_file={data}", f"detector_table={table}", "--output_dir", tmp_path]
    read_end, write_end = os.pipe()
    os.close(read_end)
    status = subprocess.run(command, stdout=write_end, stderr=write_end, check=False).returncode
    os.close(write_end)
    assert status == 0 and len(list(tmp_path.glob("*/evaluation/report_data.html"))) == 1


def test_only_converted_images_get_new_store_keys(tmp_path, tiny):
    data = write_records(tmp_path, ["orig"] * 3)
    Image.new("RGBA", (2, 2)).save(tmp_path / "img1.png")
    Image.new("I;16", (2, 2)).save(tmp_path / "img2.png")
    items = infer_records(*check_inputs(EvalConfig(**tiny, val_file=data))).items
    plain_keys = [item.image_key == hash_values(item.image_sha256, False) for item in items]
    assert plain_keys == [True, False, False]


def test_check_refuses_unusable_weights_and_calibrations(run_test, tmp_path, capsys):
    def run_check(**keys):
        status = run_test("--check", val_file=write_records(tmp_path, CLASSES), **keys).status
        return capsys.readouterr().err if status == 2 else None

    (tmp_path / "a.pth").write_text("version https://git-lfs.github.com/spec/v1")
    assert "Git LFS pointer" in run_check(checkpoint=tmp_path / "a.pth")
    assert "threshold" in run_check(hammer=False, sgs=True, fusion={"threshold": -1e300})
    Calibration.fit({"fg_bg": SCORES}, 0.5, {"fg_bg": 1}).save(tmp_path / "calibration.json")
    state, path = load_file(HeadConfig().weights_file), tmp_path / "head.safetensors"
    keys = {"hammer": False, "sgs": {"head": {"weights": path}}}
    save_file(state, path, {"format": "sgs-scene-head/1"})
    assert run_check(**keys) is None
    save_file(state, path, {"format": "sgs-scene-head/2"})
    assert "names no scene head" in run_check(**keys)
    save_file({**state, "x": np.float16([np.nan])}, path, {"format": "sgs-scene-head/2"})
    assert "NaN" in run_check(**keys)
