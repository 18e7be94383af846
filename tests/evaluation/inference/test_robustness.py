"""The key `perturb` and `sgs robustness`, with a detector that finds a drawn square."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import sgs
from sgs.base.store import hash_values
from sgs.cli import main
from sgs.config import EvalConfig, parse_config
from sgs.data.images import decode_record_image
from sgs.evaluation.ablation.robustness import parse_grid
from sgs.evaluation.results.evaluation import Evaluation, check_inputs
from sgs.evaluation.results.restoring import restore_rows

pytestmark = pytest.mark.slow

DETECTOR = """
import numpy as np
from PIL import Image

from sgs.detectors.detection import Detection


class SquareFinder:
    outputs = ("box",)

    def __init__(self):
        print("The detector loads.")

    def __call__(self, samples):
        return [self.detect(np.asarray(sample.image)[..., 0]) for sample in samples]

    def detect(self, pixels):
        box = Image.fromarray(pixels > 127).getbbox()
        return Detection(0.9, box=list(box)) if box else Detection(0.1)
"""
# In 100×80 images. `crop:0.5` keeps the first box, cuts the second, and removes the third.
BOXES = ([40, 30, 50, 40], [65, 25, 79, 35], [2, 2, 14, 14])


@pytest.fixture
def keys(tmp_path):
    """The config keys of three fakes, each with a white square, and three pristine images."""
    rows = []
    for directory in ("images", "masks"):
        (tmp_path / directory).mkdir()
    for index, box in enumerate([*BOXES, [], [], []]):
        image = Image.new("L", (100, 80), index)
        image.paste(255, box or (0, 0, 0, 0))
        image.save(tmp_path / f"images/{index}.png")
        image.point(lambda value: 255 * (value > 127)).save(tmp_path / f"masks/{index}.png")
        labels = {"fake_cls": "face_swap" if box else "orig", "fake_image_box": box}
        rows.append({"id": index, "image": f"images/{index}.png", "text": "A square", **labels})
    (tmp_path / "records.json").write_text(json.dumps(rows))
    (tmp_path / "finder.py").write_text(DETECTOR)
    detector = f"{tmp_path}/finder.py:SquareFinder"
    return {"val_file": str(tmp_path / "records.json"), "detector": detector, "workers": 0}


@pytest.fixture
def run_robustness(tmp_path, keys):
    def run(*arguments):
        (config := tmp_path / "config.yaml").write_text(json.dumps(keys))
        output = ["--output_dir", str(tmp_path / "results"), "--log_num", "grid"]
        return main(["robustness", "--config", str(config), *output, *arguments])

    return run


def create_items(keys, **overrides):
    records, pipeline = check_inputs(parse_config(EvalConfig, keys | overrides))
    return pipeline.create_items(records)


def test_only_a_perturbation_changes_the_store_key(keys):
    item = create_items(keys)[0]
    assert item.image_key == hash_values(item.image_sha256, False)
    perturbed = [create_items(keys, perturb=text)[0] for text in ("blur:1", "blur:2", "noise:1")]
    assert len({item.image_key, *(other.image_key for other in perturbed)}) == 4
    assert create_items(keys, perturb="blur:1.0")[0].key == perturbed[0].key


def test_labelled_boxes_follow_a_crop(run_test, keys):
    assert run_test(**keys).metrics["hammer"]["IOU_score"] == pytest.approx(100)
    run = run_test(name="crop", perturb="crop:0.5", **keys)
    expected = [[30, 20, 50, 40], [80, 10, 100, 30], None, [], [], []]
    assert [row["fake_image_box"] for row in run.rows] == expected
    assert [row["hammer_flag"] for row in run.rows] == [True, True, False, False, False, False]
    assert run.metrics["hammer"]["IOU_score"] == pytest.approx(100)
    assert run.metrics["hammer"]["ACC_cls"] == pytest.approx(500 / 6)
    assert "perturb=crop:0.5: every image was perturbed." in run.metrics["notes"]
    (comparison,) = Evaluation.load(run.directory).comparisons
    assert comparison.metrics["IOU_score"] == pytest.approx(100)
    (record,) = restore_rows(Evaluation.load(run.directory), [0], None).records
    square = np.asarray(decode_record_image(record).image)[..., 0] > 127
    assert list(Image.fromarray(square).getbbox()) == expected[0]


def test_precomputed_masks_follow_a_crop(run_test, keys, tmp_path):
    (tmp_path / "scorer.py").write_text(
        "from sgs.scoring.base import Scores\n"
        "class Constant:\n"
        "    cues = {'score': 'picture'}\n"
        "    def __call__(self, samples):\n"
        "        return [Scores({'score': 0.0}) for sample in samples]\n"
    )
    scene = {
        "head": False,
        "segmenter": {"type": "precomputed", "masks": tmp_path / "masks"},
        "scorers": {"constant": f"{tmp_path}/scorer.py:Constant"},
    }
    run = run_test(perturb="crop:0.5", sgs=scene, fusion={"threshold": 1}, **keys)
    first, second, third = (row["subject_box"] for row in run.rows[:3])
    assert np.allclose([first, second], [[30, 20, 50, 40], [80, 10, 100, 30]]) and third is None


def test_images_in_memory_are_perturbed(keys, tmp_path):
    detector = sgs.Detector.load(config="hammer", detector=keys["detector"], perturb="crop:0.5")
    verdict = detector.predict(Image.open(tmp_path / "images/0.png"), "A square")
    assert verdict["hammer_box"] == pytest.approx([30, 20, 50, 40])


def test_the_grid_is_ordered_and_has_no_duplicates():
    grid = parse_grid(["blur:2, 1", "jpeg:30,90", "blur:1.0"])
    assert list(map(str, grid)) == ["jpeg:90", "jpeg:30", "blur:1", "blur:2"]


def test_the_grid_loads_models_once_and_shares_its_outputs(
    run_robustness, run_test, keys, tmp_path, capsys
):
    assert run_robustness("--perturb", "blur:1,20", "--perturb", "crop:0.5") == 0
    output = capsys.readouterr().out
    assert output.count("The detector loads.") == 1 and "1 rows are left out of the box" in output
    directory = tmp_path / "results/grid/robustness"
    rows = list(csv.DictReader((directory / "hammer_table.csv").read_text().splitlines()))
    assert [row["name"] for row in rows] == ["Unperturbed", "blur:1", "blur:20", "crop:0.5"]
    columns = {name: [float(row[name]) for row in rows] for name in ("ACC_cls", "IOU_score")}
    assert columns["ACC_cls"] == pytest.approx([100, 100, 50, 500 / 6])
    # Of the five rows whose box every crop keeps, blur:20 leaves only the three pristine right.
    assert columns["IOU_score"] == pytest.approx([100, 100, 60, 100])
    assert float(rows[2]["ACC_cls_low"]) < float(rows[2]["ACC_cls_diff"]) == -50
    assert {row["false_alarm_rate"] for row in rows} == {"0.0"}
    assert Image.open(directory / "curves.png").width > 500
    assert run_test(perturb="blur:20", **keys).metrics["hammer"]["ACC_cls"] == 50
    assert "The detector loads." not in capsys.readouterr().out


def test_an_unreadable_image_is_left_out_of_every_row(run_robustness, tmp_path):
    (tmp_path / "images/0.png").write_bytes(b"not an image")
    assert run_robustness("--perturb", "noise:1") == 1
    contents = json.loads((tmp_path / "results/grid/robustness/robustness.json").read_text())
    assert contents["row_count"] == 5
    assert [result["metrics"]["ACC_cls"] for result in contents["results"]["hammer"]] == [100, 100]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--perturb jpeg:30,300", "quality, an integer from 1 to 100 (it is 'jpeg:300')"),
        ("--perturb rotate:5", "one of jpeg, resize, blur, noise, crop"),
        ("perturb=jpeg:30", "pass --perturb jpeg:30"),
        ("val_file.only=orig", "no fake row"),
        ("val_file.only=face_swap", "no pristine row"),
        ("detector_table=scores.csv", "scores.csv cannot be recomputed"),
        ("sgs.tables.mine=cues.csv", "cues.csv cannot be recomputed"),
        ("sgs.segmenter=precomputed sgs.segmenter.crops=crops", "cut from unperturbed images"),
    ],
)
def test_invalid_input_is_refused_before_a_model_loads(run_robustness, capsys, arguments, message):
    assert run_robustness(*arguments.split()) == 2
    output = capsys.readouterr()
    assert message in output.err and not output.out


def test_a_score_table_is_refused_with_the_key(run_test, keys, tmp_path, capsys):
    (table := tmp_path / "scores.csv").write_text(
        "row,score\n" + "".join(f"{row},0.5\n" for row in range(6))
    )
    keys = {"val_file": keys["val_file"], "detector_table": table}
    assert run_test(**keys).status == 0
    assert run_test(perturb="jpeg:30", **keys).status == 2
    assert "scores.csv cannot be recomputed" in capsys.readouterr().err
