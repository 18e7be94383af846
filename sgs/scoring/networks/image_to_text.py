"""Wrap any image-to-text model of transformers, with or without a chat template."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL.Image import Image
from transformers import (
    AutoImageProcessor,
    AutoModelForImageTextToText,
    AutoProcessor,
    AutoTokenizer,
    ProcessorMixin,
)

from sgs.base import hub
from sgs.runtime.device import Runtime
from sgs.runtime.pretrained import load_network, move_inputs
from sgs.scoring.backbones.tokenization import escape_special_token
from sgs.scoring.networks.blip import fuse_attention

GREEDY_DECODING = {"do_sample": False, "num_beams": 1}


class ImageToText:
    def __init__(self, name: str, runtime: Runtime, dtype: torch.dtype | None = None) -> None:
        self.network = load_network(AutoModelForImageTextToText, name, runtime, dtype)
        if self.network.config.model_type == "blip":
            fuse_attention(self.network)
        self.processor = hub.load_pretrained(AutoProcessor, name)
        self.takes_text = isinstance(self.processor, ProcessorMixin)
        if self.takes_text:
            self.tokenizer, image_processor = (
                self.processor.tokenizer,
                self.processor.image_processor,
            )
        else:  # An encoder and a decoder that were joined after training share no processor.
            self.tokenizer = hub.load_pretrained(AutoTokenizer, name)
            self.processor = image_processor = hub.load_pretrained(AutoImageProcessor, name)
        self.has_chat_template = self.takes_text and bool(self.processor.chat_template)
        self.tokenizer.padding_side = "left"
        if getattr(image_processor, "do_image_splitting", False) and hasattr(
            image_processor, "max_image_size"
        ):
            # SmolVLM would enlarge a small crop and cut it into 17 tiles, for 17 times the work.
            image_processor.do_image_splitting = image_processor.do_resize = False

    def prepare_inputs(
        self, images: Sequence[Image], prompts: Sequence[str] | None
    ) -> dict[str, Any]:
        if prompts is None:
            return move_inputs(self.network, self.processor(images=images, return_tensors="pt"))
        if self.has_chat_template:
            chats = list(map(self._build_chat, images, prompts))
            encoded = self.processor.apply_chat_template(
                chats,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                processor_kwargs={"padding": True},
            )
        else:
            encoded = self.processor(images=images, text=prompts, padding=True, return_tensors="pt")
        return move_inputs(self.network, encoded)

    def _build_chat(self, image: Image, prompt: str) -> list[dict[str, Any]]:
        # A special token in a caption, such as <image>, must be tokenized as text.
        for token in self.tokenizer.added_tokens_decoder.values():
            if token.special:
                prompt = prompt.replace(token.content, escape_special_token(token.content))
        content = [{"type": "image", "image": image}, {"type": "text", "text": prompt}]
        return [{"role": "user", "content": content}]
