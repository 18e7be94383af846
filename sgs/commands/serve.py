"""Serve a page on this computer that judges a photo and its caption."""

import argparse
from importlib.util import find_spec

from sgs.base.errors import InputError
from sgs.commands import options
from sgs.detector import Detector


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=int, default=7860, help="default: 7860; 0 selects a free port"
    )
    options.add_model_arguments(parser)
    options.add_config_arguments(parser, default="test")


def run(args: argparse.Namespace) -> int:
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise InputError('The page needs the `serve` extra: run `pip install ".[serve]"`.')
    from sgs.commands.page_server import run_serve

    flags = options.get_model_flags(args)
    detector = Detector.load(flags.pop("checkpoint"), args.config, args.overrides, **flags)
    run_serve(detector, args.port)
    return 0
