"""Caption crops as the released checker does: at 448×448, greedily, unprompted if possible."""

from collections.abc import Iterable

import torch
from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.runtime.device import Runtime
from sgs.runtime.pretrained import split_batches
from sgs.scoring.networks.image_to_text import GREEDY_DECODING, ImageToText

CROP_SIZE = (448, 448)
CHAT_PROMPT = "Describe this image in one short sentence."


class Captioner:
    def __init__(
        self,
        name: str,
        runtime: Runtime,
        max_new_tokens: int,
        prompt: str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.model = ImageToText(name, runtime, dtype)
        if prompt and not self.model.takes_text:
            raise InputError(f"The model {name!r} takes no prompt. Leave it out.")
        self.prompt = prompt or (CHAT_PROMPT if self.model.has_chat_template else None)
        self.max_new_tokens = max_new_tokens

    def __call__(self, crops: Iterable[Image]) -> list[str]:
        resized = (crop.resize(CROP_SIZE) for crop in crops)
        return [
            text
            for part in split_batches(resized, self.model.network)
            for text in self._caption_batch(part)
        ]

    def _caption_batch(self, crops: list[Image]) -> list[str]:
        inputs = self.model.prepare_inputs(
            crops, [self.prompt] * len(crops) if self.prompt else None
        )
        network = self.model.network
        tokens = network.generate(**inputs, **GREEDY_DECODING, max_new_tokens=self.max_new_tokens)
        if self.model.has_chat_template and not network.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        texts = self.model.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return [text.strip() for text in texts]
