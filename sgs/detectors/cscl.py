"""CSCL as a base detector."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cscl.config import CsclConfig
from hammer.captions import Caption
from sgs.base import hub
from sgs.base.errors import InputError
from sgs.config import EvalConfig, Section, parse_config
from sgs.data.pixels import ImageTransform
from sgs.detectors import networks
from sgs.detectors.base import BaseDetector, DetectorModel, DetectorOutput, Tokenizer
from sgs.fusion.outputs import Float32Array

if TYPE_CHECKING:
    from torch import Tensor

    from sgs.runtime.device import Runtime

DOWNLOAD_HINT = "The released one is linked from https://github.com/liyih/CSCL."
START_ID = 0  # RoBERTa's `<s>`.
MIN_PROBABILITY = 1e-9
CPU_CHUNK_SIZE, GPU_CHUNK_SIZE = 4, 64


class CsclOptions(Section):
    batched: bool = False


class CsclDetector(BaseDetector):
    name = "CSCL"
    loads_last = True
    architecture = CsclConfig()
    # From the README of its repository. That model was trained on the train and val splits.
    published = {"AUC_cls": 96.34, "MAP": 92.48, "IOU_score": 84.07, "F1_tok": 76.62}  # noqa: RUF012

    def __init__(self, config: EvalConfig) -> None:
        self.config = config
        self.batched = parse_config(CsclOptions, config.detector.options, origin="detector").batched
        self.fixed_batch_size = config.batch_size_val if self.batched else None
        if config.image_res != self.architecture.image_res:
            raise InputError(
                f"image_res is {config.image_res}, but CSCL needs {self.architecture.image_res}."
            )
        if config.checkpoint is None:
            raise InputError(f"CSCL needs a checkpoint: pass `--checkpoint FILE`. {DOWNLOAD_HINT}")
        self.path = networks.check_checkpoint(config.checkpoint, DOWNLOAD_HINT)

    def build_tokenizer(self) -> Tokenizer:
        tokenizer = super().build_tokenizer()
        if tokenizer([""])[0].ids[:1].tolist() != [START_ID]:
            raise InputError(
                f"text_encoder is {self.config.text_encoder!r}, but CSCL needs the tokenizer of "
                "roberta-base."
            )
        return tokenizer

    def get_settings(self) -> dict[str, Any]:
        return {
            "weights": hub.get_revision(str(self.path)),
            "architecture": asdict(self.architecture),
            **networks.get_caption_settings(self.config),
            "batched": self.batched,
        }

    def get_image_transform(self) -> ImageTransform:
        return networks.build_image_transform(self.config)

    def load_model(self, runtime: "Runtime") -> DetectorModel:
        from cscl.checkpoint import load_cscl

        chunk_size = CPU_CHUNK_SIZE if runtime.device.type == "cpu" else GPU_CHUNK_SIZE
        with networks.convert_checkpoint_errors():
            model = load_cscl(
                self.path, self.architecture, batched=self.batched, chunk_size=chunk_size
            )
        network = runtime.optimize(model, exact=True)

        def run_batch(
            pixels: "Tensor", image_index: Sequence[int], captions: Sequence[Caption]
        ) -> Iterator[DetectorOutput]:
            outputs = networks.run_network(network, pixels, image_index, captions)
            return (replace(o, token_logits=_convert_to_logits(o.token_logits)) for o in outputs)

        return run_batch

    def get_notes(self) -> list[str]:
        note = (
            "detector.batched=true: as in the original, CSCL's types, boxes and words depend on "
            f"the other records in each batch of {self.fixed_batch_size}."
        )
        return [note] if self.batched else []


def _convert_to_logits(consistency: Float32Array | None) -> Float32Array:
    """Return flat logit pairs whose softmax is (s, 1 - s) for the consistency scores s."""
    assert consistency is not None
    # A score of exactly 0.5 means fake, but equal logits would not mark the token.
    scores = np.where(consistency == 0.5, 0.5 - 1e-7, consistency.astype(np.float64))
    probabilities = np.stack([scores, 1 - scores], axis=1).clip(MIN_PROBABILITY)
    logits: Float32Array = np.log(probabilities).astype(np.float32).flatten()
    return logits
