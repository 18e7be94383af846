"""Compute the probabilities that a chat model's reply about an image starts with yes or no."""

from collections.abc import Sequence

import torch
from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.runtime.device import Runtime
from sgs.runtime.pretrained import split_batches
from sgs.scoring.networks.image_to_text import GREEDY_DECODING, ImageToText


class YesNoModel:
    def __init__(self, name: str, runtime: Runtime, max_side: int) -> None:
        self.model, self.max_side = ImageToText(name, runtime), max_side
        if not self.model.has_chat_template:
            raise InputError(f"The model {name!r} has no chat template: use an instruct model.")
        self.answer_token_ids = [self._find_token_ids(word) for word in ("yes", "no")]
        if not all(self.answer_token_ids):
            raise InputError(f"The model {name!r} has no single tokens for yes and no.")

    def __call__(self, images: Sequence[Image], questions: Sequence[str]) -> list[list[float]]:
        """Return the log-probabilities of yes and of no for each image."""
        results = []
        for batch in split_batches(zip(images, questions, strict=True), self.model.network):
            resized_images = [self._downscale_image(image) for image, _ in batch]
            # `generate`, because each model has its own way to number padded positions.
            output = self.model.network.generate(
                **self.model.prepare_inputs(resized_images, [question for _, question in batch]),
                **GREEDY_DECODING,
                max_new_tokens=1,
                output_logits=True,
                return_dict_in_generate=True,
            )
            log_probabilities = output.logits[0].float().log_softmax(-1)
            results += torch.stack(
                [log_probabilities[:, ids].logsumexp(-1) for ids in self.answer_token_ids], 1
            ).tolist()
        return results

    def _downscale_image(self, image: Image) -> Image:
        scale = min(1, self.max_side / max(image.size))
        # Qwen2-VL rejects an image more than 200 times as long as it is wide.
        width, height = (max(round(side * scale), self.max_side // 100, 1) for side in image.size)
        return image.resize((width, height))

    def _find_token_ids(self, word: str) -> list[int]:
        forms = [
            prefix + form for prefix in ("", " ") for form in (word, word.title(), word.upper())
        ]
        tokenizer = self.model.tokenizer
        encoded = tokenizer(forms, add_special_tokens=False)["input_ids"]
        return sorted({ids[0] for ids in encoded if len(ids) == 1} - {tokenizer.unk_token_id})
