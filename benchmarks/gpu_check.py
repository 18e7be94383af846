"""Check a GPU: time fused runs in both precisions, and compare their outputs with the CPU's.

The weights are random and the records are synthetic, so nothing is downloaded. The compared rows
are taken from the timed runs, and so cover their batches, worker processes and transfers. The
reference is the CPU in float32. The exit status is 1 if an output exceeds its tolerance.
"""

import argparse
import json
import math
import platform
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from inputs import WORDS, write_checkpoint, write_records
from numpy.typing import NDArray
from random_backbones import write_scene_head

from sgs.base.cpus import count_available_cpus
from sgs.base.errors import InputError
from sgs.cli import tune_process
from sgs.config import EvalConfig, load_config
from sgs.detectors.hammer.architecture import build_architecture
from sgs.evaluation.results.evaluation import Evaluation, check_inputs, evaluate_records
from sgs.evaluation.results.provenance import DGM4_TEST_ROWS
from sgs.runtime.device import Runtime

CPU_ROW_COUNT, COMPARED_ROW_COUNT = 16, 64
PHOTO_SHARE, CAPTION_SHARE = 0.9, 0.42  # Distinct values per row in DGM4's validation split.
TOLERANCES = {"float32": 0.002, "float16": 0.1, "bfloat16": 0.5, "int8": 0.5}
"""The largest relative error, by dtype. Outputs of the wrong rows have an error of about 1.4."""
MAX_ABSTENTION_MISMATCH = 0.15  # Abstaining is a thresholded decision, so rounding can change it.
DETECTOR_FIELDS = ("hammer_score", "hammer_type_logits", "hammer_box")
DECISION_FIELDS = ("hammer_flag", "hammer_tokens", "scene_flag", "fused_flag", "fused_tokens")


def write_inputs(directory: Path, row_count: int, layer_count: int) -> EvalConfig:
    """Write the records, the vocabulary and all weights, and return the config that names them."""
    words = WORDS.lower().split()[:-4]  # The omitted words are split into several pieces.
    letters = [prefix + chr(code) for prefix in ("", "##") for code in range(97, 123)]
    pieces = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words, *letters])
    (directory / "vocab.txt").write_text("\n".join(pieces))
    bert = {"num_hidden_layers": layer_count, "fusion_layer": layer_count // 2}
    (directory / "bert.json").write_text(json.dumps(bert))
    counts = [math.ceil(share * row_count) for share in (PHOTO_SHARE, CAPTION_SHARE)]
    config = load_config(
        EvalConfig,
        "test",
        val_file=write_records(directory, row_count, 0, *counts),
        checkpoint=directory / "random.pth",
        text_encoder=str(directory),
        bert_config=directory / "bert.json",
        vision_layers=layer_count,
        sgs={"head": {"weights": write_scene_head(directory, layer_count)}},
    )
    write_checkpoint(directory / "random.pth", build_architecture(config))
    return config


def evaluate_reference(config: EvalConfig, rows: Sequence[int]) -> Evaluation:
    """Score `rows` on the CPU with every network in float32, the scene head's included."""
    records, pipeline = check_inputs(config.model_copy(update={"device": "cpu"}))
    with patch.object(Runtime, "reduced", "float32"):
        return evaluate_records([records[row] for row in rows], pipeline, show_progress=False)


def time_run(config: EvalConfig, output_directory: Path) -> Evaluation:
    """Score all records into a new store, and print the times and the GPU's peak memory."""
    records, pipeline = check_inputs(config)
    start = time.perf_counter()
    evaluate_records(records[:1], pipeline, show_progress=False)
    loaded = time.perf_counter()
    evaluation = evaluate_records(records, pipeline, output_directory)
    seconds = time.perf_counter() - loaded
    print(f"  Loading the models and scoring one row: {loaded - start:.1f} s")
    print(f"  Scoring {len(records):,} rows: {seconds:.1f} s, {len(records) / seconds:,.1f} rows/s")
    if config.device.startswith("cuda"):
        print(f"  Peak GPU memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")
        torch.cuda.reset_peak_memory_stats()
    return evaluation


def compute_relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """Return the RMS difference of two arrays (N, ...), over the RMS deviation among `expected`.

    Random weights give all rows similar outputs, so an absolute tolerance would accept the outputs
    of another row. NaN is an abstention; the error is infinite if the arrays often disagree on it.
    """
    if (np.isnan(actual) != np.isnan(expected)).mean() > MAX_ABSTENTION_MISMATCH:
        return math.inf
    if not (difference := np.nansum((actual - expected) ** 2)):
        return 0.0
    deviation = np.nansum((expected - np.nanmean(expected, axis=0)) ** 2)
    return math.sqrt(difference / deviation) if deviation else math.inf


def compare_outputs(
    actual: Mapping[str, Sequence[Any]],
    expected: Mapping[str, Sequence[Any]],
    detector_dtype: str,
    head_dtype: str,
) -> bool:
    """Print each field's error, and return whether all are within their dtype's tolerance."""
    cue_fields = [name for name in expected if name.startswith("cue_")]
    tolerances = dict.fromkeys(DETECTOR_FIELDS, TOLERANCES[detector_dtype])
    tolerances |= dict.fromkeys([*cue_fields, "scene_score"], TOLERANCES[head_dtype])
    tolerances["fused_score"] = max(tolerances.values())
    print(f"  {'Field':<20}{'Relative error':>16}{'Tolerance':>11}{'Largest difference':>20}")
    passed = True
    for name, tolerance in tolerances.items():
        values, reference = np.array(actual[name], float), np.array(expected[name], float)
        if name == "fused_score":  # The gated rule is discontinuous at the scene's threshold.
            has_equal_flag = np.equal(actual["scene_flag"], expected["scene_flag"])
            values, reference = values[has_equal_flag], reference[has_equal_flag]
        if np.isnan(values).all() and np.isnan(reference).all():
            print(f"  {name:<20}not compared: no row has a value")
            continue
        error = compute_relative_error(values, reference)
        largest = np.nan_to_num(abs(values - reference)).max()
        passed &= error <= tolerance
        status = "" if error <= tolerance else "  FAILED"
        print(f"  {name:<20}{error:>16.1e}{tolerance:>11}{largest:>20.1e}{status}")
    for name in DECISION_FIELDS:  # A score near its threshold may cross it, so these cannot fail.
        equal_count = sum(a == b for a, b in zip(actual[name], expected[name], strict=True))
        print(f"  {name:<20}equal on {equal_count} of {len(expected[name])} rows")
    return passed


def check_precision(
    config: EvalConfig, reference: Evaluation, rows: Sequence[int], output_directory: Path
) -> bool:
    """Print the report for `config.precision`, and return whether the run agrees with the CPU."""
    print(f"\nprecision={config.precision}")
    evaluation = time_run(config, output_directory)
    if evaluation.errors:
        print(f"  FAILED on {len(evaluation.errors):,} rows: {min(evaluation.errors.values())}")
        return False
    (detector,), (head,) = (evaluation.provenance.runtimes[name] for name in ("hammer", "head"))
    print(f"  HAMMER: {detector}. Scene head: {head}.")
    actual = {name: [column[row] for row in rows] for name, column in evaluation.columns.items()}
    dtypes = (runtime.partition(", ")[2] for runtime in (detector, head))
    return compare_outputs(actual, reference.columns, *dtypes)


def print_environment(device: torch.device) -> None:
    libraries = ("hammer-sgs", "torch", "transformers", "numpy", "pillow")
    print(f"{platform.platform()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in libraries))
    print(f"CPU: {torch.cpu.get_capabilities()['cpu_name']}, {count_available_cpus()} cores")
    if device.type == "cuda":
        gpu, cudnn = torch.cuda.get_device_properties(device), torch.backends.cudnn.version()
        memory = f"{gpu.total_memory / 1e9:.0f} GB"
        print(f"GPU: {gpu.name}, {memory}, CUDA {torch.version.cuda}, cuDNN {cudnn}")
    else:
        print(f"The device is {device}, so CUDA is not checked.")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--rows", type=int, help=f"default: {DGM4_TEST_ROWS:,}, or {CPU_ROW_COUNT} on a CPU"
    )
    parser.add_argument(
        "--layers", type=int, choices=range(2, 13), default=12, help="encoder depth; 12 is full"
    )
    args = parser.parse_args(argv)
    if args.rows is not None and args.rows < 4:
        parser.error(f"--rows is {args.rows}; expected at least 4.")
    try:
        device = Runtime.select(args.device).device
    except InputError as error:
        parser.error(str(error))
    row_count = args.rows or (CPU_ROW_COUNT if device.type == "cpu" else DGM4_TEST_ROWS)
    rows = np.linspace(0, row_count - 1, min(row_count, COMPARED_ROW_COUNT), dtype=int).tolist()
    print_environment(device)
    print(f"Random weights, {args.layers} layers; {len(rows)} of {row_count:,} rows are compared.")
    passed = True
    with tempfile.TemporaryDirectory() as name:
        config = write_inputs(Path(name), row_count, args.layers)
        reference = evaluate_reference(config, rows)
        for precision in ("exact", "fast"):
            variant = config.model_copy(update={"device": str(device), "precision": precision})
            passed &= check_precision(variant, reference, rows, Path(name, precision))
    print("\nPASSED" if passed else "\nFAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    tune_process()  # As every command does.
    sys.exit(main())
