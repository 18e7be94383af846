import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from hammer.config import TYPES
from sgs.evaluation.inference.labels import Labels
from sgs.evaluation.metrics.curves import PrecisionRanking
from sgs.evaluation.metrics.row_metrics import compute_row_metrics
from sgs.evaluation.metrics.values import compute_auc, compute_metrics
from sgs.fusion.outputs import Detections


@pytest.fixture(scope="module")
def cases(reference):
    return json.loads((reference / "metrics_cases.json").read_text())


def compute_sample_metrics(samples, dgm4=True):
    def column(name):
        return np.float32([sample[name] for sample in samples])

    everyone = np.ones(len(samples), dtype=bool)
    labels = Labels(
        known=everyone,
        dgm4=everyone & dgm4,
        fake=np.array([s["fake_cls"] != "orig" for s in samples]),
        scene=np.array(["scene" in s["fake_cls"] for s in samples]),
        types=np.array([[name in s["fake_cls"] for name in TYPES] for s in samples]),
        boxes=column("target_box"),
        words_known=everyone,
        pieces=np.array([label for s in samples for label in s["token_labels"]], dtype=bool),
        piece_rows=np.array([i for i, s in enumerate(samples) for _ in s["token_labels"]]),
    )
    tokens = np.float32([pair for s in samples for pair in s["token_logits"]])
    actual = Detections(column("binary_logits"), column("type_logits"), column("box"), tokens)
    return compute_metrics(compute_row_metrics(actual, labels))


def make_sample(fake_cls="orig", target=(0, 0, 0, 0), box=(0, 0, 0, 0), margin=-1):
    return {
        **{"fake_cls": fake_cls, "target_box": target, "box": box, "binary_logits": [0, margin]},
        **{"type_logits": [-1] * 4, "token_labels": [0], "token_logits": [[1, 0]]},
    }


def test_the_original_s_22_metrics(cases):
    metrics = compute_sample_metrics(cases["samples"])
    assert {name: f"{metrics[name]:.4f}" for name in cases["metrics"]} == cases["metrics"]
    for name, expected in cases["metrics_raw"].items():
        assert metrics[name] / 100 == pytest.approx(expected, abs=1e-6), name


def test_tied_type_logits_do_not_depend_on_the_order(cases):
    tied = [{**s, "type_logits": np.round(s["type_logits"])} for s in cases["samples"]]
    assert compute_sample_metrics(tied)["MAP"] == compute_sample_metrics(tied[::-1])["MAP"]


def test_undefined_metrics_are_none():
    metrics = compute_sample_metrics([make_sample(), make_sample()])
    defined = {name for name, value in metrics.items() if value is not None}
    boxes = {"IOU_score", "IOU_ACC_50", "IOU_ACC_75", "IOU_ACC_95", "ACC_no_box"}
    assert defined == {"ACC_cls", "false_alarm_rate", "ACC_tok", *boxes}


def test_a_missed_type_scores_zero_and_an_absent_one_none():
    metrics = compute_sample_metrics([make_sample(), make_sample("text_swap")])
    assert (metrics["F1_TS"], metrics["OF1"], metrics["F1_FS"]) == (0, 0, None)


def test_type_metrics_average_over_the_types_that_occur():
    def make_typed_sample(fake_cls, predicted):
        logits = [1 if name in predicted else -1 for name in TYPES]
        return {**make_sample(fake_cls), "type_logits": logits}

    # SAMM has no `text_swap`.
    classes = ["orig", "face_swap&text_attribute", "face_attribute&text_attribute"]
    perfect = [make_typed_sample(name, name) for name in classes]
    metrics = compute_sample_metrics(perfect)
    assert [metrics[name] for name in ("MAP", "CF1", "OF1", "F1_TS")] == [100, 100, 100, None]
    metrics = compute_sample_metrics([*perfect, make_typed_sample("orig", "text_swap")])
    assert (metrics["OP"], metrics["OR"]) == (80, 100)
    assert compute_sample_metrics(perfect[1:2])["MAP"] is None  # No row is a negative.


def test_our_metrics_are_free_of_the_empty_box_rule():
    left_edge, middle = (0.25, 0.5, 0.5, 0.5), (0.5, 0.5, 0.5, 0.5)
    metrics = compute_sample_metrics(
        [
            make_sample("face_swap", target=left_edge),
            make_sample("scene_mismatch", target=middle, box=middle, margin=1),
            make_sample(box=middle, margin=1),
            *[make_sample()] * 3,
        ]
    )
    assert metrics["IOU_score"] == pytest.approx(100 * 5 / 6)
    assert (metrics["IOU_boxed"], metrics["ACC_no_box"]) == (50, 75)
    assert (metrics["scene_recall"], metrics["false_alarm_rate"]) == (100, 25)


@pytest.mark.parametrize("seed", range(10))
def test_against_scikit_learn(seed):
    random = np.random.default_rng(seed)
    fake = random.random(200) < 0.4
    scores = random.normal(fake)
    assert PrecisionRanking(scores, fake).compute_average_precision()[0] == pytest.approx(
        average_precision_score(fake, scores)
    )
    scores, abstains = scores.round(1), random.random(200) < 0.2
    expected = 100 * roc_auc_score(fake, np.where(abstains, -99, scores))
    assert compute_auc(np.where(abstains, np.nan, scores), fake) == pytest.approx(expected)


def test_a_missed_box_at_the_left_edge_scores_one_only_in_dgm4():
    samples = [make_sample("face_swap", target=(0.25, 0.5, 0.5, 0.5)), make_sample()]
    assert compute_sample_metrics(samples)["IOU_score"] == 100
    assert compute_sample_metrics(samples, dgm4=False)["IOU_score"] == 50
