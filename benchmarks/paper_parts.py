"""Measure the scorers and the segmenters for docs/paper.md. Models' outputs are kept in --out."""

import argparse
import json
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sgs.cli import main as sgs
from sgs.config import DataConfig, EvalConfig, parse_config
from sgs.data.coco import read_coco
from sgs.data.masks import resize_mask, unpack_mask
from sgs.data.record import Record
from sgs.data.records import read_records
from sgs.evaluation.inference.pipeline import Pipeline, build_pipeline
from sgs.evaluation.metrics.values import compute_auc
from sgs.evaluation.results.evaluation import Evaluation, evaluate_records
from sgs.runtime.device import Runtime

SMOLVLM, SIGLIP = "HuggingFaceTB/SmolVLM-256M-Instruct", "google/siglip-base-patch16-224"
# Each scorer, and the threshold on its cue that is the paper's rule; None is the swaps' median.
SCORERS: dict[str, tuple[dict[str, Any], float | None]] = {
    "checker": ({"type": "crop_caption", "model": SMOLVLM}, 0.45),
    "gap_roles": ({"type": "contrastive_gap", "model": SIGLIP}, 0),
    "gap_caption": ({"type": "contrastive_gap", "model": SIGLIP, "prompts": "{caption}"}, 0),
    "distance": ({"type": "feature_distance"}, None),
    "yes_no": ({"type": "yes_no", "model": SMOLVLM}, 0),
}
SEGMENTERS = ("head", "sam", "centre")


def build_scene_pipeline(scene: dict[str, Any]) -> Pipeline:
    values = {"hammer": False, "sgs": scene, "precision": "fast", "workers": 0}
    return build_pipeline(parse_config(EvalConfig, values))


def select_first_records(path: Path, subjects: int | None) -> list[Record]:
    """Return every row of the first `subjects` ids."""
    records = read_records(DataConfig(val_file=[path]))
    ids = list(dict.fromkeys(record.id for record in records))[:subjects]
    return [record for record in records if record.id in ids]


def save_masks(records: list[Record], root: Path, directory: Path) -> dict[str, Any]:
    """Save the head's masks once, and return the segmenter that reads them."""
    directory.mkdir(parents=True, exist_ok=True)
    rows = {record.image: {"id": record.id, "image": record.image} for record in records}
    (directory / "photos.json").write_text(json.dumps(list(rows.values())))
    flags = {
        "data": directory / "photos.json",
        "img_root": root,
        "out_dir": directory,
        "dataset": "dgm4",
    }
    assert sgs(["make_crops", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    return {"type": "precomputed", "masks": directory / "masks"}


def configure_scorers(names: list[str]) -> dict[str, Any]:
    return {name: {**SCORERS[name][0], "needs_subject": False} for name in names}


def format_auc_interval(evaluation: Evaluation, scores: Any) -> str:
    """Return the AUC, with a 95% interval from resampling subjects."""
    fake, ids = evaluation.row_metrics["scene"].fake, np.array(evaluation.columns["id"])
    groups = [np.flatnonzero(ids == subject) for subject in np.unique(ids)]
    draws = np.random.default_rng(0).integers(len(groups), size=(1000, len(groups)))
    samples = (np.concatenate([groups[index] for index in draw]) for draw in draws)
    low, high = np.percentile(
        [compute_auc(scores[rows], fake[rows]) for rows in samples], [2.5, 97.5]
    )
    return f"{compute_auc(scores, fake):.1f} ({low:.0f}–{high:.0f})"


def print_scorer_row(
    name: str, swaps: Evaluation, scores: Any, flags: Any, news_flags: Any
) -> None:
    fake = swaps.row_metrics["scene"].fake
    print(
        f"| {name} | {format_auc_interval(swaps, scores)} | {100 * flags[fake].mean():.1f} | "
        f"{100 * flags[~fake].mean():.1f} | {news_flags.sum()} of {len(news_flags)} |"
    )


def measure_scorers(args: argparse.Namespace) -> None:
    records_by_path = {
        args.swaps: select_first_records(args.swaps, args.subjects),
        args.news: select_first_records(args.news, None),
    }
    print("| Scorer | AUC | Recall | Alarms on the originals | Alarms on news |")
    if "head" in args.only:
        swaps, news = (
            evaluate_records(records, build_scene_pipeline({}), args.out)
            for records in records_by_path.values()
        )
        on_swaps, on_news = swaps.row_metrics["scene"], news.row_metrics["scene"]
        print_scorer_row("head", swaps, on_swaps.scores, on_swaps.flags, on_news.flags)
    if not (names := [name for name in args.only if name != "head"]):
        return
    runs = []
    for path, records in records_by_path.items():
        masks = save_masks(records, path.parents[2], args.out / path.parents[2].name)
        scene = {"head": False, "segmenter": masks, "scorers": configure_scorers(names)}
        runs.append(evaluate_records(records, build_scene_pipeline(scene), args.out))
    for name in names:
        cue, news_cue = (run.cues[name] for run in runs)
        threshold = SCORERS[name][1]
        threshold = (
            np.median(cue[runs[0].row_metrics["scene"].fake]) if threshold is None else threshold
        )
        print_scorer_row(name, runs[0], cue, cue > threshold, news_cue > threshold)


def measure_segmenters(args: argparse.Namespace) -> None:
    photos = read_coco(args.outlined)
    outlined = [Record(n, str(photo.path), str(photo.path)) for n, photo in enumerate(photos)]
    swaps = select_first_records(args.swaps, args.subjects)
    print("| Segmenter | Mask IoU | The head's AUC on its masks |")
    for name in SEGMENTERS:
        run = evaluate_records(outlined, build_scene_pipeline({"segmenter": name}), args.out)
        overlaps = []
        for photo, row, subject in zip(photos, run.generate_rows(), run.subjects, strict=True):
            size = row["width"], row["height"]
            truth, mask = photo.draw_people_mask(size), unpack_mask(subject)
            predicted = np.zeros_like(truth) if mask is None else resize_mask(mask, size)
            overlaps.append((predicted & truth).sum() / (predicted | truth).sum())
        run = evaluate_records(swaps, build_scene_pipeline({"segmenter": name}), args.out)
        auc = format_auc_interval(run, run.row_metrics["scene"].scores)
        print(f"| {name} | {np.mean(overlaps):.2f} | {auc} |")


def measure_speed(args: argparse.Namespace) -> None:
    """Print each stage's time per sample in its fastest batch. All stages get the same batches."""
    photos = {record.image: record for record in select_first_records(args.swaps, args.subjects)}
    times = defaultdict(list)

    def time_model(name: str, model: Any, batch: Any) -> Any:
        start = time.perf_counter()
        rows = list(model(batch))
        times[name].append(1000 * (time.perf_counter() - start) / len(rows))
        return rows

    scenes = {
        "head": {"scorers": configure_scorers([name for name in args.only if name != "head"])}
    }
    for segmenter in SEGMENTERS:
        count = None if segmenter == "head" else 4
        pipeline = build_scene_pipeline(scenes.get(segmenter, {"segmenter": segmenter}))
        pipeline.load_models(pipeline.stages, Runtime.select("auto", "fast"))
        for stage in pipeline.stages[1:] if segmenter == "head" else [pipeline.masks]:
            name = segmenter if stage is pipeline.masks else stage.name
            pipeline.models[stage.name] = partial(time_model, name, pipeline.models[stage.name])
        evaluate_records(list(photos.values())[:count], pipeline)
    for name, values in times.items():
        print(f"{name:20}{min(values):8.1f} ms a sample")


def main() -> None:
    tables = {"scorers": measure_scorers, "segmenters": measure_segmenters, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--swaps", type=Path, required=True, help="scene swaps, in DGM4's layout")
    parser.add_argument("--subjects", type=int, help="only the swaps of the first N ids")
    parser.add_argument("--news", type=Path, help="for `scorers`: authentic photos, likewise")
    parser.add_argument("--outlined", type=Path, help="for `segmenters`: photos with COCO outlines")
    parser.add_argument("--only", nargs="+", default=["head", *SCORERS], choices=["head", *SCORERS])
    parser.add_argument("--out", type=Path, default=Path("results/paper-parts"))
    args = parser.parse_args()
    tables[args.table](args)


if __name__ == "__main__":
    main()
