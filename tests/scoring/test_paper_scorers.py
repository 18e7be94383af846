"""Each scorer, batched and packed, against transformers' plain call on one picture."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.regions.crops import create_centre_mask, cut_crops
from sgs.scoring.base import Sample, Scores
from sgs.scoring.contrastive_gap import ContrastiveGap
from sgs.scoring.crop_caption import CropCaption, compute_sts01, get_label
from sgs.scoring.feature_distance import FeatureDistance
from sgs.scoring.networks.captions import Captioner
from sgs.scoring.yes_no import YesNo

SIGLIP, SMOLVLM = "google/siglip-base-patch16-224", "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def samples(photos):
    captions = ("a man", "a red dog of a man", "moon", "is it a blue street ?")
    images = [photo.resize((photo.width // 3, photo.height // 3)) for photo in photos.values()]
    return [
        Sample(image, caption, create_centre_mask(image.size, 0.5))
        for image, caption in zip(images, captions, strict=True)
    ]


@pytest.mark.parametrize(
    ("cosine", "score", "verdict"),
    [
        (1.2, 1, "Match"),
        (0.55, 0.55, "Match"),
        (0.01, 0.01, "Mismatch"),
        (-0.01, 0.495, "Mismatch"),
    ],
)
def test_sts01_is_the_papers_formula(cosine, score, verdict):
    assert (compute_sts01(cosine), get_label(compute_sts01(cosine))) == (
        pytest.approx(score),
        verdict,
    )


@pytest.mark.parametrize(
    ("model", "prompt"), [("tiny_blip", None), ("tiny_blip", "a photo of"), ("tiny_vit_gpt2", None)]
)
def test_captions_equal_transformers(request, cpu, samples, model, prompt):
    name = request.getfixturevalue(model)
    network = hf.AutoModelForImageTextToText.from_pretrained(name)
    image_processor = hf.AutoImageProcessor.from_pretrained(name)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    expected = []
    for sample in samples:
        inputs = image_processor(sample.image.resize((448, 448)), return_tensors="pt")
        if prompt:
            inputs["input_ids"] = tokenizer(prompt, return_tensors="pt").input_ids
        tokens = network.generate(**inputs, max_new_tokens=8)[0]
        expected.append(tokenizer.decode(tokens, skip_special_tokens=True))
    assert len(set(expected)) > 1
    assert Captioner(name, cpu, 8, prompt)(sample.image for sample in samples) == expected


@pytest.mark.slow
def test_the_checkers_cue_is_one_minus_the_cosine(cpu, samples, tiny_blip):
    from sentence_transformers import SentenceTransformer

    scorer = CropCaption(cpu, model=tiny_blip)
    encoder = SentenceTransformer(scorer.sts_model, device="cpu")
    for scores in scorer(samples):
        fg, bg = (encoder.encode(scores.details[side]) for side in ("fg_text", "bg_text"))
        assert scores.cues["score"] == pytest.approx(
            1 - encoder.similarity(fg, bg).item(), abs=1e-5
        )


@pytest.mark.parametrize("siglip", [False, True])
@pytest.mark.slow
def test_gap_equals_transformers(cpu, samples, tiny_clip, siglip):
    name, samples = (SIGLIP, samples[:1]) if siglip else (tiny_clip, samples)
    actual = ContrastiveGap(cpu, model=name, prompts=("a person", "a photo of {caption}"))(samples)
    network, image_processor = (
        hub.load_pretrained_model(hf.AutoModel, name),
        hub.load_pretrained(hf.AutoImageProcessor, name),
    )
    tokenizer = hub.load_pretrained(hf.PreTrainedTokenizerFast, name)
    padding = {"padding": "max_length", "max_length": 64} if siglip else {"padding": True}
    for sample, scores in zip(samples, actual, strict=True):
        ids = tokenizer(["a person", f"a photo of {sample.caption}"], **padding).input_ids
        pixels = image_processor(list(cut_crops(sample.image, sample.mask)), return_tensors="pt")
        output = network(input_ids=torch.tensor(ids), **pixels)
        fg, bg = (output.image_embeds @ output.text_embeds.T).mean(1).tolist()
        assert scores.details["gap"] == pytest.approx(fg - bg, abs=1e-5)
        assert scores.cues["score"] == -scores.details["gap"]


@pytest.mark.slow
def test_distance_equals_transformers(cpu, samples):
    name = "facebook/dinov2-small"
    network, image_processor = (
        hub.load_pretrained_model(hf.AutoModel, name),
        hub.load_pretrained(hf.AutoImageProcessor, name),
    )
    for sample, scores in zip(
        samples[:2], FeatureDistance(cpu, model=name)(samples[:2]), strict=True
    ):
        crops = cut_crops(sample.image, sample.mask)
        fg, bg = (
            network(**image_processor(crop, return_tensors="pt")).pooler_output for crop in crops
        )
        distance = (fg / fg.norm() - bg / bg.norm()).norm().item()
        assert scores.cues["score"] == pytest.approx(distance, abs=1e-4)


def test_yes_no_equals_transformers(cpu, samples, tiny_qwen):
    network = hf.Qwen2VLForConditionalGeneration.from_pretrained(tiny_qwen)
    processor = hf.AutoProcessor.from_pretrained(tiny_qwen)
    ids = processor.tokenizer.convert_tokens_to_ids(["yes", "Yes", "no", "No"])
    actual = YesNo(cpu, model=tiny_qwen, question="{caption} real ?")(samples)
    for sample, scores in zip(samples, actual, strict=True):
        text = f"user <|vision_start|><|image_pad|><|vision_end|>{sample.caption} real ? is"
        logits = network(**processor(images=sample.image, text=text, return_tensors="pt")).logits
        yes, no = logits[0, -1].softmax(-1)[ids].view(2, 2).sum(1).tolist()
        assert scores.details["p_no"] == pytest.approx(no / (yes + no), abs=1e-4)
        assert scores.details["answered"] == pytest.approx(yes + no, abs=1e-4)
        assert scores.details["answer"] == ("No" if no > yes else "Yes")


def test_a_special_token_in_a_caption_is_text(cpu, samples, tiny_qwen):
    scorer = YesNo(cpu, model=tiny_qwen, question="{caption} real ?")
    token, text = (replace(samples[0], caption=f"a <{gap}|image_pad|>man") for gap in ("", " "))
    assert scorer([token]) == scorer([text])


@pytest.mark.slow
def test_smolvlm_describes_and_answers(cpu, photos):
    fast = replace(cpu, precision="fast")
    assert "coffee" in Captioner(SMOLVLM, fast, 12)([photos["coffee"]])[0].lower()
    scorer = YesNo(fast, False, SMOLVLM, "Is there {caption} in this picture? Answer Yes or No.")
    actual = scorer([Sample(photos["coffee"], noun, None) for noun in ("a cup", "a large dog")])
    assert [scores.details["answer"] for scores in actual] == ["Yes", "No"]


def test_abstaining_and_the_centre_square(cpu, samples, tiny_dino, tiny_clip):
    without_subject = replace(samples[0], mask=None)
    scorer = FeatureDistance(cpu, model=tiny_dino)
    assert [bool(s.cues) for s in scorer([without_subject, samples[1], without_subject])] == [
        False,
        True,
        False,
    ]
    assert FeatureDistance(cpu, False, tiny_dino)([without_subject])[0].cues["score"] > 0
    gap = ContrastiveGap(cpu, model=tiny_clip, prompts=("{caption}",))
    assert gap([replace(samples[0], caption=" ")]) == [Scores()]


@pytest.mark.parametrize("size", [(1, 1), (3, 3), (5000, 1)])
def test_unusual_shapes_are_scored(cpu, tiny_dino, tiny_qwen, size):
    sample = Sample(Image.new("RGB", size, "red"), "", None)
    for scorer in (FeatureDistance(cpu, False, tiny_dino), YesNo(cpu, False, tiny_qwen)):
        assert np.isfinite(scorer([sample])[0].cues["score"])


def test_a_model_of_the_wrong_kind_is_refused(cpu, tiny_blip, tiny_dino):
    for scorer, name, message in (
        (YesNo, tiny_blip, "no chat template"),
        (ContrastiveGap, tiny_dino, "embeds no text"),
        (ContrastiveGap, tiny_blip, "lacks .* weights"),
    ):
        with pytest.raises(InputError, match=message):
            scorer(cpu, model=name)
