"""The regions table, against the scene head's own API and against `sgs test`."""

import csv
import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import sgs
from sgs.base.errors import InputError
from sgs.cli import main
from sgs.commands.regions_table import check_regions_inputs
from sgs.config import EvalConfig, parse_config
from sgs.data.masks import PackedMask
from sgs.data.record import Record
from sgs.evaluation.ablation.regions import (
    flag_at_false_alarm_rate,
    score_region_variants,
    shuffle_masks,
)
from sgs.evaluation.inference.head_stage import HeadStage
from sgs.evaluation.inference.items import Item
from sgs.evaluation.results.evaluation import check_inputs, evaluate_config, infer_records

ROWS = (
    ("astronaut", "An astronaut poses beside a flag", "orig"),
    ("camera", "A man films in a park", "orig"),
    ("astronaut", "A cup of coffee on a saucer", "text_swap"),
    ("camera", "", "scene_mismatch"),
)


@pytest.mark.parametrize("rate", [0.001, 0.02, 0.29])
def test_the_false_alarm_count_does_not_depend_on_ties(rate):
    random = np.random.default_rng(0)
    fake = random.permutation(np.arange(150) >= 100)
    for decimals in (0, 1, 8):
        scores = np.where(random.random(150) < 0.1, np.nan, random.normal(fake).round(decimals))
        flags = flag_at_false_alarm_rate(scores, fake, rate)
        assert (flags & ~fake).sum() == round(100 * rate)
        threshold = np.nanmax(scores[~flags & ~fake])
        assert np.array_equal(flags[fake], scores[fake] > threshold)


def test_each_mask_comes_from_another_news_item():
    records = [Record(row // 2, f"{row}.jpg", "", has_id=True) for row in range(12)]
    items = [Item(row, r, None, r.image, r.image, r.image) for row, r in enumerate(records)]
    subjects = [PackedMask((), (), str(row)) if row < 9 else None for row in range(12)]
    pairs = set()
    for seed in range(100):
        masks = shuffle_masks(items, subjects, seed)
        pairs |= {(int(key.removesuffix(".jpg")), int(mask.bits)) for key, mask in masks.items()}
    assert pairs == {(i, j) for i in range(9) for j in range(9) if i // 2 != j // 2}
    assert shuffle_masks(items[:2], subjects[:2], 0) == shuffle_masks(items, [None] * 12, 0) == {}


@pytest.mark.parametrize(
    ("scene", "classes", "message"),
    [({"head": False}, ["orig", "fake"], "sgs.head=true"), (True, ["orig", None], "no fake row")],
)
def test_invalid_input_is_refused(scene, classes, message):
    records = [Record(0, "photo.jpg", "", fake_cls=name) for name in classes]
    with pytest.raises(InputError, match=message):
        check_regions_inputs(parse_config(EvalConfig, {"sgs": scene}), records)


@pytest.mark.slow
def test_the_rows_match_their_references(photos, tmp_path, monkeypatch):
    rows = [{"image": f"{name}.png", "text": text, "fake_cls": kind} for name, text, kind in ROWS]
    for name in ("astronaut", "camera"):
        photos[name].save(tmp_path / f"{name}.png")
    (tmp_path / "records.json").write_text(json.dumps(rows))
    keys = {"val_file": tmp_path / "records.json", "hammer": False, "sgs": True}
    config, output_directory = parse_config(EvalConfig, keys), tmp_path / "results"
    inference = infer_records(*check_inputs(config), output_directory)
    scores = score_region_variants(inference, output_directory, 0)
    assert len({values.tobytes() for values in scores.values()}) == 5
    verdicts = sgs.Detector.load().predict(
        [photos[r[0]] for r in ROWS[:3]], [r[1] for r in ROWS[:3]]
    )
    cosines = [v.embeddings["image"] @ v.embeddings["caption"] for v in verdicts]
    assert np.allclose(-scores["Whole-image cosine"], [*cosines, np.nan], atol=0.01, equal_nan=True)

    monkeypatch.setattr(HeadStage, "load_model", None)  # All further outputs must be stored.
    for name, segmenter in (("Full head", "head"), ("Centre square", "centre")):
        variant = parse_config(EvalConfig, keys, [f"sgs.segmenter={segmenter}"])
        expected = evaluate_config(variant, output_directory).columns["scene_score"]
        assert scores[name] == pytest.approx(expected)
    arguments = ["--config", "scene", "--output_dir", str(output_directory), "--log_num", "run"]
    arguments += [f"val_file={keys['val_file']}", "report=false", "ablation.grid={weights: [1]}"]
    assert main(["ablate", *arguments, "ablation.folds=2", "ablation.regions=true"]) == 0
    directory = output_directory / "run/ablation"
    for suffix, indices in (("", [0, 1, 2, 3]), ("_text_swap", [0, 1, 2])):
        table = csv.DictReader((directory / f"regions_table{suffix}.csv").read_text().splitlines())
        actual = {row["name"]: float(row["AUC_cls"]) / 100 for row in table}
        fake = np.array(indices) >= 2
        ranked = {name: np.nan_to_num(values[indices], nan=-9) for name, values in scores.items()}
        assert actual == pytest.approx({n: roc_auc_score(fake, v) for n, v in ranked.items()})
