"""Arguments that several commands share."""

import argparse
from pathlib import Path

DEFAULT_OUTPUT_DIRECTORY = Path("results")


def add_config_arguments(
    parser: argparse.ArgumentParser, default: str | None = None, *, accepts_run: bool = False
) -> None:
    parser.add_argument(
        "--config",
        default=default,
        required=default is None,
        help="a YAML file, or the name of a built-in config"
        + ", or the directory of a run to repeat" * accepts_run,
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="change a config key")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checkpoint", type=lambda path: path or None, help="detector weights")
    parser.add_argument("--text_encoder", help="name or directory of the detector's tokenizer")
    parser.add_argument("--device", help="auto (the default), cpu, cuda or cuda:N")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output_dir", type=Path, default=DEFAULT_OUTPUT_DIRECTORY, help="default: results"
    )
    parser.add_argument("--log_num", "-l", help="the run's name; default: from the config and data")


def add_recompute_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--recompute",
        action="store_true",
        default=None,
        help="run every model again, and replace its stored outputs for these records",
    )


def add_slices_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--slices",
        type=lambda columns: columns.split(","),
        metavar="COLUMN,...",
        help="write a table for each: type, outlet, val_file, or a column of the records",
    )


def add_launcher_arguments(parser: argparse.ArgumentParser) -> None:
    """Accept the original's process-group flags. `torchrun` replaces them."""
    for flag in ("distributed", "launcher", "rank", "world_size", "dist-url", "dist-backend"):
        parser.add_argument(f"--{flag}", help=argparse.SUPPRESS)


def get_model_flags(args: argparse.Namespace) -> dict[str, str | None]:
    return {name: getattr(args, name) for name in ("checkpoint", "text_encoder", "device")}
