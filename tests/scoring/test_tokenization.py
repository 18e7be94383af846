"""Special tokens in captions are text, and a caption that the head cuts gets a note."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from hammer.captions import CaptionTokenizer
from sgs.base import hub
from sgs.config.head import HeadConfig
from sgs.evaluation.inference.head_stage import HeadStage, build_caption_notes
from sgs.scoring.backbones import load_backbone
from sgs.scoring.backbones.tokenization import (
    JsonTokenizer,
    SentencePieceTokenizer,
    detect_truncated_texts,
)
from sgs.scoring.crop_caption import STS_MODEL
from sgs.scoring.cue_specs import LANGUAGE_NOTE
from sgs.scoring.head.words import CAPTION_CUT_NOTE, WORD_CUT_NOTE, split_words
from sgs.scoring.networks.embeddings import JointEmbedder
from sgs.scoring.networks.sentences import SentenceSimilarity

SIGLIP, SIGLIP_2 = "google/siglip-base-patch16-224", "google/siglip2-base-patch16-224"
OPEN_CLIP = "laion/CLIP-ViT-B-32-laion2B-s34B-b79K"


def build_texts_with_special_tokens(model):
    """Return texts that contain each special token of `model`, and the ids of those tokens."""
    tokenizer = Tokenizer.from_file(str(hub.resolve_model_file(model, "tokenizer.json")))
    tokens = {i: t.content for i, t in tokenizer.get_added_tokens_decoder().items() if t.special}
    assert len(tokens) >= 2
    return [f"a {t} b{t}c {t.upper()}" for t in tokens.values()], set(tokens)


@pytest.fixture(scope="module")
def siglip2_tokenizers():
    return (
        SentencePieceTokenizer(hub.resolve_model_file(SIGLIP_2, "tokenizer.model")),
        JsonTokenizer(hub.resolve_model_file(SIGLIP_2, "tokenizer.json")),
    )


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="▁")))
@example("José Mourinho's ΟΔΟΣ: 2,000 fans <b>cheer</B> 🎉")
@example("a <eos> b<pad> <BOS> <unk> <start_of_turn> <end_of_turn> <mask> [@BOS@]")
@pytest.mark.slow
def test_both_siglip2_tokenizer_files_give_the_same_ids(siglip2_tokenizers, text):
    actual, expected = siglip2_tokenizers
    text = " ".join(split_words(text))
    assert actual.encode_texts([text]) == expected.encode_texts([text])
    assert actual.encode_texts([]) == []
    for token in ("<eos>", "<pad>", "no such token"):
        assert actual.get_token_id(token) == expected.get_token_id(token)


@pytest.mark.parametrize("model", [SIGLIP, SIGLIP_2, OPEN_CLIP])
@pytest.mark.slow
def test_a_backbone_reads_special_tokens_as_text(model):
    texts, special_ids = build_texts_with_special_tokens(model)
    tokenizer = JsonTokenizer(hub.resolve_model_file(model, "tokenizer.json"))
    assert all(special_ids.isdisjoint(ids) for ids in tokenizer.encode_texts(texts))


@pytest.mark.parametrize(
    ("model", "filename"), [("bert-base-uncased", "vocab.txt"), ("roberta-base", "tokenizer.json")]
)
@pytest.mark.slow
def test_a_detector_reads_special_tokens_as_text(model, filename):
    texts, special_ids = build_texts_with_special_tokens(model)
    captions = CaptionTokenizer(hub.resolve_model_file(model, filename))(texts)
    assert all(special_ids.isdisjoint(caption.ids[1:].tolist()) for caption in captions)


@pytest.mark.slow
def test_the_paper_s_embedders_read_special_tokens_as_text(tiny_clip, cpu):
    token, text = JointEmbedder(tiny_clip, cpu).embed_texts(["a [END] dog", "a [ END ] dog"])
    assert token == pytest.approx(text, abs=1e-5)
    similarity = SentenceSimilarity(STS_MODEL, cpu.device)
    assert similarity(["a [SEP] dog"], ["a [ sep ] dog"]) == pytest.approx([1], abs=1e-5)


def test_a_text_is_reported_as_truncated_if_its_last_word_is_not_read(tiny_clip, cpu):
    backbone = load_backbone(tiny_clip, cpu)
    for word_count, expected in ((75, False), (76, True)):
        texts = ["a " * (word_count - 1) + word for word in ("dog", "man")]
        assert torch.allclose(*backbone.embed_texts(texts), atol=1e-6) == expected
        assert list(detect_truncated_texts(tiny_clip, texts)) == [expected] * 2


@pytest.mark.slow
def test_a_cut_caption_or_word_gets_a_note():
    expected = {"the " * 65: [CAPTION_CUT_NOTE], "123 " * 26: [CAPTION_CUT_NOTE]}
    expected["see " + "a" * 41] = [WORD_CUT_NOTE]
    expected["एक आदमी मैदान में खड़ा है " * 9] = [LANGUAGE_NOTE]
    captions = [
        "",
        "the " * 64,
        "a" * 40,
        f"see https://example.com/{'a' * 41}",
        "lone \ud800 surrogate",
        *expected,
    ]
    assert build_caption_notes([HeadStage(HeadConfig(), None)], captions) == expected
    assert build_caption_notes([], captions) == {}
