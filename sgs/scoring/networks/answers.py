"""Ask a chat model about a photo, and read how likely its reply is to start with yes or no."""

from collections.abc import Sequence

import torch
from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.runtime.device import Runtime
from sgs.runtime.pretrained import split_batches
from sgs.scoring.networks.image_to_text import GREEDY, ImageToText


class YesNoModel:
    def __init__(self, name: str, runtime: Runtime, max_side: int) -> None:
        self.model, self.max_side = ImageToText(name, runtime), max_side
        if not self.model.chats:
            raise InputError(f"The model {name!r} has no chat template: use an instruct model.")
        self.words = [self._find_token_ids(word) for word in ("yes", "no")]
        if not all(self.words):
            raise InputError(f"The model {name!r} has no single tokens for yes and no.")

    def __call__(self, images: Sequence[Image], questions: Sequence[str]) -> list[list[float]]:
        """Return the log-probabilities of yes and of no for each photo."""
        results = []
        for batch in split_batches(zip(images, questions, strict=True), self.model.network):
            photos = [self._downscale_image(image) for image, _ in batch]
            # `generate`, because each model has its own way to number padded positions.
            output = self.model.network.generate(
                **self.model.prepare_inputs(photos, [question for _, question in batch]),
                **GREEDY,
                max_new_tokens=1,
                output_logits=True,
                return_dict_in_generate=True,
            )
            logs = output.logits[0].float().log_softmax(-1)
            results += torch.stack([logs[:, ids].logsumexp(-1) for ids in self.words], 1).tolist()
        return results

    def _downscale_image(self, image: Image) -> Image:
        scale = min(1, self.max_side / max(image.size))
        # Qwen2-VL refuses a picture more than 200 times as long as it is wide.
        width, height = (max(round(side * scale), self.max_side // 100, 1) for side in image.size)
        return image.resize((width, height))

    def _find_token_ids(self, word: str) -> list[int]:
        forms = [gap + form for gap in ("", " ") for form in (word, word.title(), word.upper())]
        tokenizer = self.model.tokenizer
        encoded = tokenizer(forms, add_special_tokens=False)["input_ids"]
        return sorted({ids[0] for ids in encoded if len(ids) == 1} - {tokenizer.unk_token_id})
