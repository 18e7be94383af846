"""The `sgs` command. Each subcommand's module has `add_arguments(parser)` and `run(args)`."""

import argparse
import atexit
import gc
import importlib
import io
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout

from sgs.base.errors import InputError
from sgs.base.text import escape_controls
from sgs.commands.streams import BrokenPipeGuard
from sgs.runtime.memory import disable_malloc_trimming, enable_huge_pages

COMMANDS = {
    "test": "evaluate a detector, the scene head and their fusion on a data set",
    "predict": "judge one photo and caption, or many",
    "serve": "judge photos on a local web page",
    "plot_samples": "draw rows of a finished run as a figure",
    "ablate": "sweep fusion settings over a run's stored outputs",
    "robustness": "measure a run under JPEG compression, resizing, blur, noise and cropping",
    "calibrate": "set the false-alarm rate from a run on authentic photos",
    "submit": "write a run as a DGM4+ challenge submission, and score it",
    "prepare": "download models and DGM4 for offline work",
    "train": "train HAMMER",
    "edit_photos": "make face and caption edits from your photos, to train on",
    "fit_head": "fit the scene head's weights",
    "swap_scenes": "make a scene-swap data set from your own photos",
    "make_crops": "cut photos into foreground and background crops",
    "check_crops": "run the paper's crop-caption checker",
}


def main(argv: Sequence[str] | None = None) -> int:
    top = argparse.ArgumentParser(
        prog="sgs",
        epilog="\n".join(f"  {name:<14}{summary}" for name, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below")
    argv = sys.argv[1:] if argv is None else argv
    command = top.parse_args(argv[:1]).command
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal takes every caption.
    module = importlib.import_module(f"sgs.commands.{command}")
    parser = argparse.ArgumentParser(prog=f"sgs {command}", description=module.__doc__)
    module.add_arguments(parser)
    with ExitStack() as stack:
        stack.callback(stack.enter_context(redirect_stdout(BrokenPipeGuard(sys.stdout))).flush)
        stack.enter_context(redirect_stderr(BrokenPipeGuard(sys.stderr)))
        stack.enter_context(warnings.catch_warnings())
        # Pillow warns about unused metadata; Matplotlib, about glyphs that it draws as boxes.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not")
        try:
            return int(module.run(parser.parse_intermixed_args(argv[1:])))
        except (InputError, OSError) as error:
            print(f"error: {escape_controls(str(error), keep_lines=True)}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return 130


def _freeze_objects() -> None:
    # torchvision imports torch._dynamo, which imports triton even without a GPU. Triton's bindings
    # report every object that is not collected at exit as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def tune_process() -> None:
    # Imports and records make millions of lasting objects, which the collector would rescan for
    # seconds, and once more at exit.
    gc.set_threshold(200_000)
    atexit.register(_freeze_objects)
    disable_malloc_trimming()
    enable_huge_pages()
