"""A simulation of what fusion changes on DGM4, which has no scene mismatch.

    python benchmarks/no_harm.py val_file=headlines/same_person.jsonl [fusion.KEY=VALUE ...]

The scene scores are real. The records' `orig` rows stand for DGM4's pristine rows, its face edits
and its edits of a few words, none of which the scene head is assumed to notice. Their `text_swap`
rows, which should name the same person as the true caption, stand for its text swaps. HAMMER's
outputs are drawn at its published figures, independently of the scene scores.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import norm

from hammer.config import TYPES
from sgs.config import EvalConfig, load_config
from sgs.detectors.hammer.detector import PUBLISHED
from sgs.evaluation.inference.labels import Labels
from sgs.evaluation.inference.run import Inference
from sgs.evaluation.metrics.row_metrics import compute_row_metrics
from sgs.evaluation.metrics.values import compute_metrics
from sgs.evaluation.results.evaluation import check_inputs, infer_records
from sgs.evaluation.results.provenance import DGM4_TEST_ROWS
from sgs.fusion.fuse import fuse_outputs
from sgs.fusion.outputs import Detections, RawOutputs, select_pieces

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


def draw_rows(news: Inference, random: np.random.Generator) -> tuple[RawOutputs, Labels]:
    counts = np.array(list(CLASS_COUNTS.values()))
    classes = random.choice(len(counts), DGM4_TEST_ROWS, p=counts / counts.sum())
    face, edit = (np.array(column)[classes] for column in zip(*CLASS_COUNTS, strict=True))
    names = np.array([item.record.fake_cls or "orig" for item in news.items])
    authentic, swapped = (np.flatnonzero(names == name) for name in ("orig", "text_swap"))
    if not (len(authentic) and len(swapped)):
        raise SystemExit("val_file needs both `orig` and `text_swap` rows.")
    rows = np.where(edit == "swap", *(random.choice(x, len(edit)) for x in (swapped, authentic)))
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


def simulate_hammer(labels: Labels, random: np.random.Generator) -> Detections:
    rows, pieces = len(labels.fake), labels.pieces
    detections = Detections.create_empty(rows, len(pieces))
    # Two unit normals at this distance have the published AUC; the logit is their posterior odds.
    distance = np.sqrt(2) * norm.ppf(PUBLISHED["AUC_cls"] / 100)
    prior = np.log(labels.fake.sum() / (~labels.fake).sum())
    detections.binary_logits[:, 1] = (
        distance * random.normal(distance * (labels.fake - 0.5)) + prior
    )
    given = random.random(rows) < np.where(labels.boxes[:, 2] > 0, 1 - MISSED_BOXES, FALSE_BOXES)
    detections.boxes[given] = FACE * (1, 1, 1, BOX_IOU)
    recall, precision = PUBLISHED["Recall_tok"] / 100, PUBLISHED["Precision_tok"] / 100
    false_marks = recall * pieces.sum() * (1 / precision - 1) / (~pieces).sum()
    marked = random.random(len(pieces)) < np.where(pieces, recall, false_marks)
    detections.token_logits[:, 1] = np.where(marked, 2, -4)
    return detections


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("overrides", nargs="+", help="val_file=RECORDS, and any other keys")
    parser.add_argument("--output_dir", type=Path, default=Path("results"))
    args = parser.parse_args()
    news = infer_records(
        *check_inputs(load_config(EvalConfig, "scene", args.overrides)), args.output_dir
    )
    assert news.pipeline.fusion is not None
    random = np.random.default_rng(0)
    outputs, labels = draw_rows(news, random)
    base = simulate_hammer(labels, random)
    fused = fuse_outputs(replace(outputs, base=base), news.pipeline.fusion).detections
    before, after = (
        compute_metrics(compute_row_metrics(detections, labels)) for detections in (base, fused)
    )
    print(f"{'':<18}{'simulated':>10}{'fused':>8}{'change':>8}")
    for name in REPORTED:
        old, new = before[name] or 0, after[name] or 0
        print(f"{name:<18}{old:10.2f}{new:8.2f}{new - old:+8.2f}")


if __name__ == "__main__":
    main()
