"""The columns, rules and published figures of the SGS paper's tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sgs.fusion.outputs import BoolArray, Float64Array
from sgs.scoring.crop_caption import THRESHOLD

Figures = dict[str, float | None]

TWO_CLASS_COLUMNS = (("AUC", "{auc:.1f}"), ("% false alarms", "{false_alarms:.1f}"))
ACC_F1_COLUMN = ("Acc / F1", "{acc:.3f} / {f1:.3f}")
MEAN_SD_FORMAT = "{mean:.3f} ± {sd:.3f}"


@dataclass(frozen=True)
class Baseline:
    """One of Tables 1 to 4: the scorer's `detail` that it summarizes, and its decision rule."""

    title: str
    detail: str
    compute_flags: Callable[[Float64Array, float], BoolArray]  # (values, mismatches' median)
    columns: tuple[tuple[str, str], ...]
    published: Mapping[str, Figures]


BASELINES = {
    "crop_caption": Baseline(
        f"Table 1. Crop–caption checker: Mismatch if sts01 < {THRESHOLD}",
        "sts01",
        lambda values, _: values < THRESHOLD,
        (
            ("N", "{n:,}"),
            ("sts01", MEAN_SD_FORMAT),
            ("Median", "{median:.3f}"),
            ("% Mismatch", "{flagged:.1f}"),
            ACC_F1_COLUMN,
        ),
        {
            "BLIP-base + MiniLM": {
                "n": 4632,
                "mean": 0.264,
                "sd": 0.158,
                "median": 0.238,
                "flagged": 94.3,
                "acc": 0.943,
                "f1": 0.971,
            }
        },
    ),
    "contrastive_gap": Baseline(
        "Table 2. Vision–language encoders: inconsistent if Δ < 0",
        "gap",
        lambda values, _: values < 0,
        (("Δ", MEAN_SD_FORMAT), ("% Δ < 0", "{flagged:.1f}"), ACC_F1_COLUMN),
        {
            "OpenCLIP ViT-B/32": {
                "mean": -0.046,
                "sd": 0.07,
                "flagged": 74.3,
                "acc": 0.743,
                "f1": 0.852,
            },
            "SigLIP base/16": {
                "mean": -0.003,
                "sd": 0.026,
                "flagged": 53.9,
                "acc": 0.539,
                "f1": 0.701,
            },
        },
    ),
    "feature_distance": Baseline(
        "Table 3. Vision-only distance: inconsistent above the mismatches' median",
        "distance",
        lambda values, median: values > median,
        (("Distance", MEAN_SD_FORMAT), ACC_F1_COLUMN),
        {"DINOv2 ViT-B/14": {"mean": 1.244, "sd": 0.03, "acc": 0.5, "f1": 0.667}},
    ),
    "yes_no": Baseline(
        "Table 4. Multimodal model: inconsistent if it answers No",
        "p_no",
        lambda values, _: values > 0.5,
        (("% No", "{flagged:.1f}"), ("Acc", "{acc:.3f}"), ("F1", "{f1:.3f}")),
        {"Qwen2-VL-2B-Instruct": {"flagged": 32.8, "acc": 0.328, "f1": 0.494}},
    ),
}
HAMMER_COLUMNS = (
    *(("ACC cls", "{ACC_cls:.1f}"), ("OF1", "{OF1:.1f}"), ("IoU mean", "{IOU_score:.1f}")),
    ("Tok Acc / F1", "{ACC_tok:.1f} / {F1_tok:.1f}"),
)
PUBLISHED_HAMMER: Figures = {
    "ACC_cls": 19.1,
    "OF1": 35.3,
    "IOU_score": 94.9,
    "ACC_tok": 78.8,
    "F1_tok": 22.0,
}
