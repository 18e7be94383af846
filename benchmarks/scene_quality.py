"""Measure the scene head as docs/results.md does. Intervals are 95%.

    python benchmarks/scene_quality.py --sets swaps/DGM4/metadata/*.json splices.json+authentic.json
    python benchmarks/scene_quality.py --masks index.jsonl

Each set goes through `sgs test` with configs/scene.yaml; `a+b` joins two files into one set.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from sgs.base.files import get_built_in_directory
from sgs.config import EvalConfig, load_config
from sgs.data.coco import AnnotatedImage, read_coco
from sgs.data.images import decode_image
from sgs.evaluation.inference.items import assign_item_groups
from sgs.evaluation.metrics.values import compute_auc, compute_metrics
from sgs.evaluation.results.evaluation import Evaluation, check_inputs, infer_records
from sgs.runtime.device import Runtime
from sgs.scoring.head import SceneHead
from sgs.training.head.masks import is_held_out


def format_rate(flags: np.ndarray) -> str:
    low, high = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return f"{flags.mean():.1%} of {len(flags)} ({low:.1%} to {high:.1%})"


def format_bootstrap(measure: Callable[[np.ndarray], float | None], groups: np.ndarray) -> str:
    """Resample whole groups of rows, since the rows of one photo are not independent."""
    rng = np.random.default_rng(0)
    rows, count = np.arange(len(groups)), groups.max() + 1
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(1000))
    values = [measure(rows.repeat(draw[groups])) for draw in draws]
    low, high = np.percentile([value for value in values if value is not None], [2.5, 97.5])
    return f"{measure(rows):.3f} ({low:.3f} to {high:.3f})"


def report_set(config: EvalConfig, output_dir: Path) -> None:
    run = infer_records(*check_inputs(config), output_dir)
    row_metrics = Evaluation.build(run, config, run.pipeline.fusion).row_metrics["scene"]
    groups = assign_item_groups(run.items)
    print(f"  abstains on {np.isnan(row_metrics.scores).mean():.1%}")
    classes = np.array([item.record.fake_cls or "orig" for item in run.items])
    # An image that is captioned alike in several files is one observation.
    first = np.isin(np.arange(len(classes)), list({i.key: i.row for i in run.items}.values()))
    for name in np.unique(classes):
        print(f"  flags {name}: {format_rate(row_metrics.flags[first & (classes == name)])}")

    def compute_area(scores: np.ndarray, rows: np.ndarray) -> float | None:
        percent = compute_auc(scores[rows], row_metrics.fake[rows])
        return None if percent is None else percent / 100

    if 0 < row_metrics.fake.mean() < 1:
        print(
            f"  AUC {format_bootstrap(lambda rows: compute_area(row_metrics.scores, rows), groups)}"
        )
        for name, cue in run.outputs.scene.cues.items():
            rows = np.flatnonzero(~np.isnan(cue))
            if (value := compute_area(cue, rows)) is not None:
                print(f"  AUC of {name} {value:.3f}, on the {len(rows)} rows that it scores")
    if (boxed := first & row_metrics.box_given & row_metrics.box_expected).any():
        iou = row_metrics.iou[boxed]
        mean = format_bootstrap(
            lambda rows: iou[rows].mean(), np.unique(groups[boxed], return_inverse=True)[1]
        )
        print(f"  IoU of the {len(iou)} boxes supplied {mean}")
    for name in np.unique(classes[row_metrics.pieces[:, 2:].any(axis=1)]):
        chosen = np.flatnonzero((classes == name) | ~row_metrics.fake)
        part = row_metrics.select(chosen)
        f1 = format_bootstrap(
            lambda r, p=part: compute_metrics(p.select(r))["F1_tok"] / 100,
            groups[chosen],
        )
        false, every = part.pieces[:, 2:].sum(), part.pieces.sum()
        print(f"  token F1, {name} and orig {f1}; marking all {2 * false / (false + every):.3f}")


def report_masks(head: SceneHead, photos: Iterable[AnnotatedImage]) -> None:
    """Compare with the outlines, leaving out people who have none."""
    ious = []
    for photo in photos:
        image = decode_image(photo.path, applies_orientation=False).image
        if (truth := photo.draw_people_mask(image.size)).mean() > 0.04:
            (mask,) = head.segment_images([image])
            found = truth & False if mask is None else mask & ~photo.draw_unknown_mask(image.size)
            ious.append(
                ((found & truth).sum() / (found | truth).sum(), not photo.unsegmented_boxes)
            )
    iou, complete = np.array(ious).T
    for name, values in (("all", iou), ("everyone outlined", iou[complete > 0])):
        mean = format_bootstrap(lambda rows, v=values: v[rows].mean(), np.arange(len(values)))
        print(f"  pixel IoU, {name}: {mean}, median {np.median(values):.3f}, on {len(values)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--sets", nargs="+", default=[], help="labelled records")
    outlined = {"type": Path, "nargs": "+", "default": []}
    parser.add_argument("--masks", **outlined, help="the fit's outlines; uses those held out")
    parser.add_argument("--unseen_masks", **outlined, help="outlined photos outside the fit")
    parser.add_argument("--output_dir", type=Path, default=Path("results"), help="stores outputs")
    parser.add_argument("--config", nargs="+", default=[], metavar="key=value", help="overrides")
    args = parser.parse_args()

    def load_scene_config(*overrides: str) -> EvalConfig:
        return load_config(
            EvalConfig, get_built_in_directory("configs") / "scene.yaml", [*args.config, *overrides]
        )

    for files in args.sets:
        print(files)
        report_set(load_scene_config(f"val_file={files.split('+')}"), args.output_dir)
    if args.masks or args.unseen_masks:
        config = load_scene_config()
        head = SceneHead.load(
            config.sgs.head.weights_file,
            Runtime.select(),
            config.sgs.head.model,
            config.sgs.head.patch_model,
        )
        for index in args.masks + args.unseen_masks:
            print(index)
            photos = read_coco(index)
            report_masks(head, filter(is_held_out, photos) if index in args.masks else photos)


if __name__ == "__main__":
    main()
