"""Time the test loop, decoding included, beside a float32 ViT-B/16 in the same run.

The original HAMMER's evaluation loop takes a fixed multiple of that ViT's time on a given CPU
(see docs/speed.md), so the ViT stands in for it.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import timm
import torch
from inputs import write_checkpoint, write_records

import sgs
from sgs.config import DataConfig
from sgs.data.records import read_records

MODES = {
    "HAMMER, exact": {"config": "hammer"},
    "HAMMER + SGS, exact": {"config": "test"},
    "HAMMER + SGS, fast": {"config": "test", "precision": "fast"},
    "scene head, exact": {"config": "scene", "checkpoint": None},
}
BASELINE, BASELINE_BATCH = "timm ViT-B/16, float32", 8


def time_per_sample(work: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=48, help="records in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--val_file", type=Path, help="default: made-up records, none repeated")
    args = parser.parse_args()
    total = args.rows * args.rounds + BASELINE_BATCH
    with tempfile.TemporaryDirectory() as name:
        val_file = args.val_file or write_records(Path(name), total)
        records = read_records(DataConfig(val_file=val_file))
        keys = {"checkpoint": write_checkpoint(Path(name, "random.pth")), "device": "cpu"}
        detectors = {mode: sgs.Detector.load(**keys | more) for mode, more in MODES.items()}
        vit = timm.create_model("vit_base_patch16_224", img_size=256).eval().requires_grad_(False)
        baseline = partial(vit, torch.randn(BASELINE_BATCH, 3, 256, 256))
        baseline()
        for detector in detectors.values():
            detector.evaluate_records(records[-BASELINE_BATCH:])
        times: dict[str, list[float]] = {mode: [] for mode in (BASELINE, *MODES)}
        for start in range(0, args.rows * args.rounds, args.rows):
            fresh = records[start : start + args.rows]  # So that no caption is in a cache.
            times[BASELINE].append(time_per_sample(baseline, BASELINE_BATCH))
            for mode, detector in detectors.items():
                times[mode].append(
                    time_per_sample(partial(detector.evaluate_records, fresh), len(fresh))
                )
    print(torch.cpu.get_capabilities()["cpu_name"], f"{torch.get_num_threads()} threads")
    for mode, values in times.items():
        median = statistics.median(values)
        ratio = median / statistics.median(times[BASELINE])
        print(f"{mode:<24}{median:7.1f} ms a sample {ratio:6.2f} × the ViT's time")


if __name__ == "__main__":
    main()
