"""Prepare a machine for offline work: cache a config's models, and fetch and unpack DGM4."""

import argparse
from pathlib import Path

from sgs.commands import options
from sgs.config import EvalConfig, load_config
from sgs.data.dgm4 import set_up_dgm4
from sgs.detectors.base import TokenizerSpec
from sgs.detectors.factory import build_detector
from sgs.evaluation.inference.pipeline import build_pipeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="cache the models that this config needs (default: test)")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="change a config key")
    parser.add_argument(
        "--dgm4",
        type=Path,
        nargs="?",
        const=Path("datasets"),
        metavar="ROOT",
        help="set up ROOT/DGM4 (default: datasets), downloading what is not there: 10.7 GB",
    )
    parser.add_argument(
        "--no_download", action="store_true", help="only unpack the zips that are already there"
    )
    options.add_model_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if args.config or not args.dgm4:
        flags = options.get_model_flags(args)
        cache_models(load_config(EvalConfig, args.config or "test", args.overrides, **flags))
    if args.dgm4:
        set_up_dgm4(args.dgm4, download=not args.no_download)
    return 0


def cache_models(config: EvalConfig) -> None:
    from sgs.runtime.device import Runtime

    TokenizerSpec.from_config(config).build_tokenizer()
    print("Ready: the caption vocabulary")
    if config.checkpoint is None:
        config = config.model_copy(update={"hammer": False})
    if config.sgs or build_detector(config):
        runtime = Runtime.select(config.device, config.precision)
        for stage in build_pipeline(config).stages[1:]:
            stage.get_settings()
            stage.load_model(runtime)
            print(f"Ready: {stage.name}")
    print("This config now runs offline.")
