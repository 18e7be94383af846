"""Evaluate a detector, the scene head and their fusion on a data set."""

import argparse

from sgs.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_model_arguments(parser)
    options.add_output_arguments(parser)
    options.add_recompute_argument(parser)
    parser.add_argument(
        "--test_epoch",
        help="without --checkpoint, load OUTPUT_DIR/LOG_NUM/checkpoint_TEST_EPOCH.pth "
        "(default: best; 49 for CSCL)",
    )
    parser.add_argument(
        "--check", action="store_true", help="check the config, records and images, then stop"
    )
    options.add_launcher_arguments(parser)
    # The original's test takes these too, and they change nothing there either.
    for flag in ("--seed", "--resume", "--model_save_epoch"):
        parser.add_argument(flag, help=argparse.SUPPRESS)
    parser.add_argument("--token_momentum", action="store_true", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    from sgs.config import EvalConfig, load_config

    flags = options.model_flags(args)
    config = load_config(EvalConfig, args.config, args.overrides, recompute=args.recompute, **flags)

    from sgs.commands.test import run_test

    return run_test(
        config, args.config, args.output_dir, args.log_num, args.test_epoch, check_only=args.check
    )
