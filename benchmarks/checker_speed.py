"""Time the checker's captioning against transformers' float32 loop over one crop at a time.

Without --model it times BLIP-base's architecture with random weights, which never end a caption
early, so each has --tokens tokens.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import torch
import transformers as hf
from PIL.Image import Image

from sgs.base import hub
from sgs.data.images import decode_image
from sgs.runtime.device import Runtime
from sgs.scoring.networks.captions import CROP_SIZE, Captioner


def save_random_blip(directory: str) -> str:
    torch.manual_seed(0)
    config = hf.BlipConfig(
        text_config={"num_attention_heads": 12}, vision_config={"initializer_range": 0.02}
    )
    hf.BlipForConditionalGeneration(config).save_pretrained(directory)
    tokenizer = hub.load_pretrained(hf.AutoTokenizer, "bert-base-uncased")
    hf.BlipProcessor(hf.BlipImageProcessor(), tokenizer).save_pretrained(directory)
    return directory


def compare_captioners(
    model: str, crops: list[Image], tokens: int, rounds: int, device: str
) -> None:
    runtime = Runtime.select(device)
    network = hub.load_pretrained_model(hf.BlipForConditionalGeneration, model).to(runtime.device)
    processor = hub.load_pretrained(hf.BlipProcessor, model)

    def caption_sequentially(crops: list[Image]) -> list[str]:
        texts = []
        for crop in crops:
            inputs = processor(images=crop.resize(CROP_SIZE), return_tensors="pt")
            output = network.generate(**inputs.to(runtime.device), max_new_tokens=tokens)
            texts.append(processor.decode(output[0], skip_special_tokens=True).strip())
        return texts

    captioners = {
        "loop": caption_sequentially,
        "fp32": Captioner(model, runtime, tokens, dtype=torch.float32),
        "bfloat16": Captioner(model, runtime, tokens, dtype=torch.bfloat16),
    }
    seconds, captions = defaultdict(list), {}
    for _ in range(rounds):  # Interleaved, so that other load affects every captioner equally.
        for name, captioner in captioners.items():
            start = time.perf_counter()
            captions[name] = captioner(crops)
            seconds[name].append(time.perf_counter() - start)
    for name in captioners:
        equal_count = sum(a == b for a, b in zip(captions[name], captions["loop"], strict=True))
        print(
            f"{name:9}{2000 * min(seconds[name]) / len(crops):7.0f} ms a pair"
            f"{min(seconds['loop']) / min(seconds[name]):6.2f}×  "
            f"{equal_count}/{len(crops)} same captions"
        )
    print(f"The loop gave {len(set(captions['loop']))} distinct captions.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="crops, or any pictures")
    parser.add_argument("--model", help="a BLIP captioning model")
    parser.add_argument("--crops", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    crops = [decode_image(path).image for path in sorted(args.directory.iterdir())[: args.crops]]
    with tempfile.TemporaryDirectory() as directory:
        model = args.model or save_random_blip(directory)
        compare_captioners(model, crops, args.tokens, args.rounds, args.device)


if __name__ == "__main__":
    main()
