"""Build the base detector that a config names."""

from sgs.base.errors import InputError
from sgs.config import EvalConfig
from sgs.data.tables import read_table
from sgs.detectors.base import BaseDetector
from sgs.detectors.plugin import PluginDetector
from sgs.detectors.predictions import PredictionsDetector, find_predicted_system
from sgs.detectors.table import TableDetector
from sgs.plugins import DETECTORS, find_class


def build_detector(config: EvalConfig) -> BaseDetector | None:
    """Return the configured detector. `hammer: false` turns off only a built-in network."""
    if table := config.detector_table:
        rows = read_table(table.path, table.on)
        system = find_predicted_system(table, rows)
        return PredictionsDetector(config, rows, system) if system else TableDetector(config, rows)
    if (name := config.detector.type) == "table":
        raise InputError("The `table` detector needs `detector_table`: a file of scores.")
    if not config.hammer and name in DETECTORS:
        return None
    if name == "hammer" and (options := config.detector.options):
        raise InputError(f"detector: unknown option {min(options)!r}. HAMMER takes none.")
    cls = find_class("detector", name, DETECTORS, "__init__")
    if BaseDetector in cls.__mro__:
        detector: BaseDetector = cls(config)
        return detector
    return PluginDetector(config, cls)
