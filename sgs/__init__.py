"""HAMMER with Segmentation-Guided Scoring."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sgs.base.errors import InputError

if TYPE_CHECKING:
    from sgs.detector import Detector
    from sgs.evaluation.results.reading import load_run
    from sgs.report.verdict import Verdict

__all__ = ["Detector", "InputError", "Verdict", "load_run"]

# Imported on first use, so that `--help` imports no third-party library.
_MODULES = {
    "Detector": "detector",
    "Verdict": "report.verdict",
    "load_run": "evaluation.results.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'sgs' has no attribute {name!r}")
    return getattr(import_module(f"sgs.{_MODULES[name]}"), name)
