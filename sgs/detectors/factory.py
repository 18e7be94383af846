"""Build the base detector that a config names."""

from sgs.base.errors import InputError
from sgs.config import EvalConfig
from sgs.detectors.base import BaseDetector
from sgs.detectors.plugin import PluginDetector
from sgs.plugins import DETECTORS, find_class


def build_detector(config: EvalConfig) -> BaseDetector | None:
    """Return the config's base detector, or None if it is disabled.

    `hammer: false` disables a built-in network, but not the user's table or class.
    """
    name = "table" if config.detector_table else config.detector.type
    if not config.hammer and name in DETECTORS and not config.detector_table:
        return None
    if name == "hammer" and (options := config.detector.options):
        raise InputError(f"detector: unknown option {min(options)!r}. HAMMER takes none.")
    cls = find_class("detector", name, DETECTORS, "__init__")
    if BaseDetector in cls.__mro__:
        detector: BaseDetector = cls(config)
        return detector
    return PluginDetector(config, cls)  # type: ignore[abstract]  # It has a stage of its own.
