"""`predict`, the Detector and `calibrate`, with the real scene head and a tiny HAMMER."""

import hashlib
import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import sgs
from sgs.base.files import get_built_in_directory
from sgs.cli import main
from sgs.fusion.calibration import Calibration
from sgs.scoring.cue_specs import CUE_SPECS
from sgs.scoring.head.weights import HeadWeights
from sgs.scoring.head_file import read_head_info

pytestmark = pytest.mark.slow
CAPTIONS = {
    "astronaut": "An astronaut poses beside a flag",
    "camera": "A chef <b>slices</b> onions in a \x1b[31mrestaurant kitchen",
    "rocket": "A rocket waits on its launch pad",
    "coffee": "",
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory, photos):
    directory = tmp_path_factory.mktemp("photos")
    for name, photo in photos.items():
        photo.save(directory / f"{name}.PNG")
    rows = [{"image": f"{name}.PNG", "text": text} for name, text in CAPTIONS.items()]
    (directory / "pairs.json").write_text(json.dumps(rows))
    return directory


@pytest.fixture(scope="module")
def detector(tiny):
    return sgs.Detector.load(**tiny)


def assert_rows_match(actual, expected):
    """Assert that two rows are equal within the tolerance that docs/predict.md states."""
    for key, value in expected.items():
        if key.endswith("_box"):
            assert actual[key] == pytest.approx(value, abs=0.01), key
        elif isinstance(value, float) or key.endswith("_logits"):
            tolerance = 2e-5 if key.startswith("hammer") else 0.05
            assert actual[key] == pytest.approx(value, abs=tolerance), key
        elif key not in ("row", "id", "image", "image_sha256"):
            assert actual[key] == value, key


def test_every_interface_returns_the_rows_of_sgs_test(
    run_test, tiny, directory, detector, photos, capsys
):
    rows = run_test(**tiny, sgs=True, val_file=directory / "pairs.json").rows
    assert [row["subject_box"] is not None for row in rows] == [True, True, False, False]
    assert all(row["scene_score"] is not None for row in rows)
    many = detector.predict(list(photos.values()), CAPTIONS.values())
    for row, verdict in zip(rows, many, strict=True):
        assert_rows_match(verdict.as_dict(), row)
        assert_rows_match(detector.predict(directory / row["image"], row["text"]).as_dict(), row)
    capsys.readouterr()
    pair = ["--image", str(directory / "camera.PNG"), "--text", CAPTIONS["camera"]]
    assert main(["predict", *pair, "--json", *(f"{k}={v}" for k, v in tiny.items())]) == 0
    assert_rows_match(json.loads(capsys.readouterr().out), rows[1])


def test_zero_weights_reproduce_the_detector_results(run_test, tiny, directory):
    labelled = [
        {**row, "fake_cls": "orig"} for row in json.loads((directory / "pairs.json").read_text())
    ]
    (directory / "labelled.json").write_text(json.dumps(labelled))
    keys = {**tiny, "sgs": True, "val_file": directory / "labelled.json"}
    flagging = run_test("fusion.threshold=-1", **keys, name="flagging")
    assert flagging.rows[0]["fused_score"] > flagging.rows[0]["hammer_score"]
    zeros = f"fusion.weights={json.dumps(dict.fromkeys(CUE_SPECS, 0))}"
    run = run_test("fusion.threshold=-1", zeros, **keys)
    lines = [(run.directory / f"results_labelled{end}.txt").read_text() for end in ("", "_fused")]
    assert lines[0] == lines[1] and run.metrics["fused"] == run.metrics["hammer"]


def test_without_a_checkpoint_it_says_what_was_not_checked(directory, capsys):
    assert main(["predict", "--image", str(directory), "--text", CAPTIONS["camera"]]) == 0
    output = capsys.readouterr().out
    assert output.count("it needs a checkpoint") == 4
    assert "\x1b" not in output and "\\x1b[31m" in output


def test_a_plot_shows_the_photo_and_the_attention(tiny, directory, tmp_path):
    keys = ["--config", "hammer", *(f"{key}={value}" for key, value in tiny.items())]
    pair = ["--image", str(directory / "astronaut.PNG"), "--text", r"$\bad{$ maths 李"]
    assert main(["predict", *pair, *keys, "--plot", str(tmp_path / "a.png")]) == 0
    width, height = Image.open(tmp_path / "a.png").size
    assert width > 1000 and height > 600
    before = (directory / "astronaut.PNG").read_bytes()
    assert main(["predict", *pair, *keys, "--plot", pair[1]]) == 2
    assert (directory / "astronaut.PNG").read_bytes() == before


@pytest.mark.parametrize("suffix", ["png", "jpg", "pdf", "svg"])
def test_a_plot_replaces_only_an_earlier_plot(tiny, directory, tmp_path, suffix):
    keys = ["--config", "hammer", *(f"{key}={value}" for key, value in tiny.items())]
    path = tmp_path / f"second.{suffix}"
    command = ["predict", "--image", str(directory / "coffee.PNG"), *keys, "--plot", str(path)]
    path.write_bytes(b"a photo")
    assert main(command) == 2 and path.read_bytes() == b"a photo"
    assert main([*command, "--overwrite"]) == main(command) == 0


def test_a_verdict_has_a_mask_embeddings_a_plot_and_a_notebook_display(detector, photos):
    pixels = np.asarray(photos["astronaut"])[:400]
    verdict, other = verdicts = detector.predict(pixels, [CAPTIONS["camera"], "An astronaut"])
    assert verdict.mask.shape == (400, 512) and verdict.mask.dtype == bool
    assert verdict.mask[300, 200] and not verdict.mask[10, 500]
    assert verdict.embeddings.keys() >= {"foreground", "background", "image", "caption"}
    assert verdict.embeddings["caption"] @ other.embeddings["caption"] < 0.99
    frame = pd.DataFrame(verdicts)
    assert list(frame.columns) == list(verdict.as_dict()) and frame.text[1] == "An astronaut"
    assert len(verdict.plot().axes[0].images) == 2
    html = verdict._repr_html_()
    assert "&lt;b&gt;slices" in html and verdict.explanation.cues[0].comment in html
    copy = pickle.loads(pickle.dumps(verdict))
    assert copy == verdict and copy.plot()._repr_png_().startswith(b"\x89PNG")


def test_file_content_gets_the_verdict_of_its_path(detector, directory):
    path = directory / "coffee.PNG"
    with path.open("rb") as file:
        frame = pd.DataFrame({"image": [path, file, path.read_bytes(), b"junk"], "text": "A cup"})
        expected, *verdicts, unreadable = detector.predict(frame)
    for verdict in verdicts:
        assert_rows_match(verdict, expected)
        assert verdict.image_sha256 == expected.image_sha256
    assert unreadable.mask is None and "known format" in unreadable._repr_html_()


def test_threads_get_their_own_verdicts(detector, photos):
    pairs = [(photos[name], CAPTIONS[name]) for name in ("astronaut", "camera")]
    expected = [detector.predict(*pair).as_dict() for pair in pairs]
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda pair: detector.predict(*pair).as_dict(), pairs * 2))
    assert verdicts == expected * 2


def test_a_missing_caption_is_not_scored_as_text(tiny, photos):
    detector, image = sgs.Detector.load(config="hammer", **tiny), photos["coffee"]
    verdicts = detector.predict([image] * 4, [None, np.nan, pd.NA, np.float32("nan")])
    verdicts += detector.predict([image], np.nan)
    assert {verdict.text for verdict in verdicts} == {""}
    with pytest.raises(sgs.InputError, match="not bytes"):
        detector.predict(image, b"A caption")


def test_no_caption_gives_no_text_manipulation(tiny, photos, tmp_path):
    checkpoint = torch.load(tiny["checkpoint"])
    checkpoint["model"]["cls_head.6.bias"][:] = torch.tensor([-9, -9, 9, -9])
    checkpoint["model"]["itm_head.6.bias"][:] = torch.tensor([0, 9])
    torch.save(checkpoint, tmp_path / "text-swap.pth")
    keys = {**tiny, "checkpoint": tmp_path / "text-swap.pth"}
    verdicts = sgs.Detector.load(config="hammer", **keys).predict([photos["coffee"]] * 2, ["A", ""])
    assert [(v.hammer_flag, v.hammer_types) for v in verdicts] == [
        (True, ["text_swap"]),
        (False, []),
    ]


def test_invalid_input_raises_or_sets_the_error_field(detector, photos, tmp_path):
    with pytest.raises(sgs.InputError, match="No such file"):
        detector.predict(tmp_path / "absent.jpg")
    good, bad = detector.predict([photos["coffee"], tmp_path / "absent.jpg"])
    assert good.error is None and bad.fused_score is None and "No such file" in bad.error
    with pytest.raises(sgs.InputError, match="2 images, but 1 captions"):
        detector.predict([photos["coffee"]] * 2, ["one"])
    assert detector.predict([]) == []


def test_calibrate_sets_the_false_alarm_rate_of_later_runs(run_test, tmp_path, capsys):
    values = np.random.default_rng(0).normal(size=600)
    rows = [{"image": f"{n}.png", "fake_cls": "orig", "score": v} for n, v in enumerate(values)]
    for width, row in enumerate(rows, start=1):
        Image.new("L", (width, 2)).save(tmp_path / row["image"])

    def run_rows(name, part, **keys):
        (path := tmp_path / f"{name}.json").write_text(
            json.dumps([{**r, "text": ""} for r in part])
        )
        sgs_keys = {"head": False, "tables": {"mine": {"path": path, "on": "image"}}}
        return run_test(name=name, val_file=path, hammer=False, sgs=sgs_keys, **keys)

    out = tmp_path / "calibration.json"
    command = ["calibrate", "--run", str(run_rows("fit", rows[:300]).directory), "--out", str(out)]
    assert main([*command, "--false_alarm_rate", "0.1%"]) == 2 and not out.exists()
    assert "at least 1000" in capsys.readouterr().err
    assert main([*command, "--false_alarm_rate", "10%"]) == 0
    assert main(command) == 2 and Calibration.load(out).false_alarm_rate == 0.1
    later = run_rows("later", rows[300:], fusion={"calibration": out})
    expected = 100 * np.mean(values[300:] > np.sort(values[:300])[-30])
    assert later.metrics["scene"]["false_alarm_rate"] == pytest.approx(expected)


def test_a_calibration_is_rejected_for_other_head_weights(run_test, directory, tmp_path, capsys):
    shipped = get_built_in_directory("checkpoints") / "scene-head.safetensors"
    weights = HeadWeights.load(shipped)
    weights.cue_model.consistency.probe.bias += 1
    weights.save(other := tmp_path / "other.safetensors", *read_head_info(shipped)[1:])
    keys = {"val_file": directory / "pairs.json", "hammer": False}
    first = run_test(name="first", **keys, sgs={"head": True})
    out = tmp_path / "mine.json"
    command = ["calibrate", "--false_alarm_rate", "50%", "--out", str(out), "--overwrite", "--run"]
    assert main([*command, str(first.directory)]) == 0
    assert Calibration.load(out).head == hashlib.sha256(shipped.read_bytes()).hexdigest()
    assert run_test(**keys, sgs={"head": True}, fusion={"calibration": out}).status == 0

    keys["sgs"] = {"head": {"weights": other}}
    assert run_test(**keys, fusion={"calibration": out}).status == 2
    assert "other scene head weights" in capsys.readouterr().err
    second = run_test(name="second", **keys, fusion={"raw_cues": True, "threshold": 0})
    assert main([*command, str(second.directory)]) == 0
    assert run_test(**keys, fusion={"calibration": out}).status == 0
    assert main([*command, str(first.directory), str(second.directory)]) == 2
    assert "different scene heads" in capsys.readouterr().err


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no transparent huge pages"
)
def test_the_api_enables_page_aligned_tensors_after_torch_is_imported():
    script = """import sgs, torch
sgs.Detector.load()
print({tensor.data_ptr() % 4096 for tensor in [torch.empty(1 << 20) for _ in range(8)]})"""
    environment = {k: v for k, v in os.environ.items() if k != "THP_MEM_ALLOC_ENABLE"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == "{0}"
