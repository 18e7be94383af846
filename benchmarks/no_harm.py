"""Simulate what fusion changes on DGM4, which has no scene mismatch.

    python benchmarks/no_harm.py SCORES val_file=RECORDS [fusion.KEY=VALUE ...]

SCORES is test_comparison_predictions.jsonl of github.com/mek12/hammer_craf: a retrained HAMMER's
real probabilities and the binary labels of DGM4's test rows. It has no classes, so each fake row
draws one from DGM4's class mix. HAMMER's boxes and words are drawn at its published figures.

The scene scores are real too, but from other photos. The `text_swap` rows of RECORDS, which should
name the same person as the true caption, stand for DGM4's text swaps. Its `orig` rows stand for
every other row, since the scene head is assumed to notice no other edit.
"""

import argparse
import json
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import logit

from hammer.config import TYPES
from sgs.config import EvalConfig, load_config
from sgs.detectors.hammer.detector import PUBLISHED
from sgs.evaluation.inference.items import assign_item_groups
from sgs.evaluation.inference.labels import Labels
from sgs.evaluation.inference.run import Inference
from sgs.evaluation.metrics.row_metrics import compute_row_metrics
from sgs.evaluation.metrics.values import compute_metrics
from sgs.evaluation.results.evaluation import check_inputs, infer_records
from sgs.fusion.cross_validation import FOLD_COUNT, LabelledRows, assign_folds
from sgs.fusion.fuse import fuse_outputs
from sgs.fusion.outputs import Detections, RawOutputs, select_pieces
from sgs.fusion.setting import FusionSetting

# The rows of DGM4's validation split, by (has a face edit, kind of text edit).
CLASS_COUNTS = {
    (False, "none"): 7473,
    (True, "none"): 8787,
    (False, "swap"): 1894,
    (True, "swap"): 2127,
    (False, "attribute"): 825,
    (True, "attribute"): 1020,
}
ATTRIBUTE_SHARE = 0.1  # The fraction of words that DGM4 labels in an attribute edit.
FALSE_BOXES, MISSED_BOXES, BOX_IOU = 0.07, 0.2, 0.77
FACE = np.array([0.5, 0.3, 0.2, 0.25], dtype=np.float32)
REPORTED = ("AUC_cls", "ACC_cls", "IOU_score", "F1_tok", "false_alarm_rate")


def read_scores(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return HAMMER's log-odds of a fake, and the labels."""
    rows = list(map(json.loads, path.read_text().splitlines()))
    probabilities = np.array([row["baseline_fake_probability"] for row in rows])
    return logit(probabilities.clip(1e-9, 1 - 1e-9)), np.array([row["target"] == 1 for row in rows])


def draw_rows(
    news: Inference, photo_folds: np.ndarray, is_fake: np.ndarray, random: np.random.Generator
) -> tuple[RawOutputs, Labels]:
    """Give row i a class and the scene outputs of a row of `news` in fold i % FOLD_COUNT."""
    counts = np.array(list(CLASS_COUNTS.values())[1:])
    classes = is_fake * (1 + random.choice(len(counts), len(is_fake), p=counts / counts.sum()))
    face, edit = (np.array(column)[classes] for column in zip(*CLASS_COUNTS, strict=True))
    names = np.array([item.record.fake_cls or "orig" for item in news.items])
    expected_names, rows = np.where(edit == "swap", "text_swap", "orig"), np.zeros(len(edit), int)
    for name, fold in product(("orig", "text_swap"), range(FOLD_COUNT)):
        if not len(pool := np.flatnonzero((names == name) & (photo_folds == fold))):
            raise SystemExit(f"val_file has too few `{name}` rows.")
        is_selected = (expected_names == name) & (np.arange(len(rows)) % FOLD_COUNT == fold)
        rows[is_selected] = random.choice(pool, is_selected.sum())
    pieces, piece_rows = select_pieces(rows, news.labels.piece_counts)
    outputs = news.outputs.select(rows, pieces, piece_rows)
    is_attribute = (edit == "attribute")[piece_rows] & (
        random.random(len(pieces)) < ATTRIBUTE_SHARE
    )
    all_rows = np.ones(len(rows), dtype=bool)
    return outputs, Labels(
        dgm4=all_rows,
        known=all_rows,
        fake=face | (edit != "none"),
        scene=~all_rows,
        types=np.zeros((len(rows), len(TYPES)), dtype=bool),
        boxes=face[:, None] * FACE,
        words_known=all_rows,
        pieces=news.labels.pieces[pieces] | is_attribute,
        piece_rows=piece_rows,
    )


def simulate_hammer(margins: np.ndarray, labels: Labels, random: np.random.Generator) -> Detections:
    rows, pieces = len(labels.fake), labels.pieces
    detections = Detections.create_empty(rows, len(pieces))
    detections.binary_logits[:, 1] = margins
    given = random.random(rows) < np.where(labels.boxes[:, 2] > 0, 1 - MISSED_BOXES, FALSE_BOXES)
    detections.boxes[given] = FACE * (1, 1, 1, BOX_IOU)
    recall, precision = PUBLISHED["Recall_tok"] / 100, PUBLISHED["Precision_tok"] / 100
    false_marks = recall * pieces.sum() * (1 / precision - 1) / (~pieces).sum()
    marked = random.random(len(pieces)) < np.where(pieces, recall, false_marks)
    detections.token_logits[:, 1] = np.where(marked, 2, -4)
    return detections


def predict_fitted_rule(outputs: RawOutputs, labels: Labels, setting: FusionSetting) -> Detections:
    """Return the `logistic` rule's outputs, fitted without each row's fold and its photos."""
    assert outputs.base and outputs.scene and setting.calibration
    cues = {name: outputs.scene.cues[name] for name in setting.get_weights()}
    rows = LabelledRows(outputs.base.binary_logits[:, 1].astype(float), cues, labels.fake)
    logits = outputs.base.binary_logits.copy()
    for fold in range(FOLD_COUNT):
        is_held_out = np.arange(len(logits)) % FOLD_COUNT == fold
        model = rows.select(~is_held_out).fit_rule(setting.calibration)
        fitted = replace(setting.replace_keys(rule="logistic"), model=model)
        fused = fuse_outputs(outputs, fitted).detections
        logits[is_held_out] = fused.binary_logits[is_held_out]
    return replace(fused, binary_logits=logits)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scores", type=Path)
    parser.add_argument("overrides", nargs="+", help="val_file=RECORDS, and any other keys")
    parser.add_argument("--output_dir", type=Path, default=Path("results"))
    args = parser.parse_args()
    news = infer_records(
        *check_inputs(load_config(EvalConfig, "scene", args.overrides)), args.output_dir
    )
    setting, random = news.pipeline.fusion, np.random.default_rng(0)
    assert setting is not None
    margins, is_fake = read_scores(args.scores)
    outputs, labels = draw_rows(news, assign_folds(assign_item_groups(news.items)), is_fake, random)
    outputs = replace(outputs, base=(base := simulate_hammer(margins, labels, random)))
    fused = fuse_outputs(outputs, setting).detections
    before, *results = (
        compute_metrics(compute_row_metrics(detections, labels))
        for detections in (base, fused, predict_fitted_rule(outputs, labels, setting))
    )
    print(f"{'':<18}{'HAMMER':>8}{setting.config.rule:>10}{'fitted':>10}")
    for name in REPORTED:
        changes = (f"{(after[name] or 0) - (before[name] or 0):+10.2f}" for after in results)
        print(f"{name:<18}{before[name] or 0:8.2f}{''.join(changes)}")


if __name__ == "__main__":
    main()
