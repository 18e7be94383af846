"""Sweep fusion settings over a run's stored outputs, or compare finished runs."""

import argparse

from sgs.base.errors import InputError
from sgs.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser, default="ablation")
    options.add_model_arguments(parser)
    options.add_output_arguments(parser)
    options.add_recompute_argument(parser)
    parser.add_argument(
        "--compare",
        nargs="+",
        metavar="[NAME=]RUN",
        help="instead of a sweep, compare finished runs on the same records with the first",
    )


def run(args: argparse.Namespace) -> int:
    if args.compare:
        if args.overrides:
            raise InputError(f"--compare takes runs and no config keys: {args.overrides[0]}")
        if args.recompute:
            raise InputError("--compare runs no model, so it does not take --recompute.")

        from sgs.commands.compare import run_comparison

        return run_comparison(args.compare, args.output_dir, args.log_num)

    from sgs.config import load_config
    from sgs.evaluation.ablation.config import AblationConfig

    flags = options.model_flags(args)
    config = load_config(
        AblationConfig, args.config, args.overrides, recompute=args.recompute, **flags
    )

    from sgs.commands.ablate import run_ablation

    return run_ablation(config, args.config, args.output_dir, args.log_num)
