"""Cache a config's models by loading each one, which also shows that it works."""

from sgs.config import EvalConfig
from sgs.detectors.base import TokenizerSpec
from sgs.detectors.factory import build_detector
from sgs.evaluation.inference.pipeline import build_pipeline
from sgs.runtime.device import Runtime


def cache_models(config: EvalConfig) -> None:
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
