"""Fit the whole head on toy images, in which a subject belongs in the scene of its own hue."""

import colorsys
import json
import zlib

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image, ImageDraw
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn import functional as F

from sgs.cli import main
from sgs.fusion.calibration import Calibration
from sgs.runtime.device import Runtime
from sgs.scoring.backbones.base import Dimensions, ImageFeatures, Widths
from sgs.scoring.head.weights import HeadWeights
from sgs.scoring.head_file import read_head_info
from sgs.training.head import captions, encoders, masks
from sgs.training.head import run as fit_command

pytestmark = pytest.mark.slow

PLACES = ("beach", "slope", "street", "kitchen", "forest", "desert")
OUTLINE = [16, 16, 47, 16, 47, 63, 16, 63]
WIDTH = 96
FILES = ("scene-head.safetensors", "calibration.json")


class ToyBackbone:
    """Random features of each patch's colour. The name of a place embeds as its scene does."""

    runtime = Runtime.select("cpu")
    dimensions = Dimensions(64, Widths(WIDTH, WIDTH, WIDTH))
    image_count = 0

    def __init__(self, *_):
        generator = torch.Generator().manual_seed(0)
        self.vocabulary = F.normalize(torch.randn(4096, WIDTH, generator=generator))
        self.projection = 2 * torch.randn(3, WIDTH, generator=generator)
        for place, name in enumerate(PLACES):
            colour = torch.tensor(get_colour(place, 110)) / 127.5 - 1
            self.vocabulary[self.get_id(name)] = 3 * F.normalize(self.embed_colours(colour), dim=0)

    def get_id(self, word):
        return zlib.crc32(word.lower().encode()) % 4096

    def embed_colours(self, colours):
        return (colours @ self.projection + 1).sin()

    def encode_images(self, images):
        ToyBackbone.image_count += len(images)
        tokens = self.embed_colours(F.avg_pool2d(images, 16).flatten(2).mT)
        return ImageFeatures(tokens[:, None].expand(-1, 4, -1, -1), tokens)

    def pool_regions(self, features, weights):
        return F.normalize(weights @ features.pooling_input, dim=-1)

    def embed_words(self, words):
        return self.vocabulary[[self.get_id(word) for word in words]]

    def embed_texts(self, texts):
        sums = [self.embed_words(["<s>", *text.split()]).sum(0) for text in texts]
        return F.normalize(torch.stack(sums))


class ToyPatchEncoder:
    width = WIDTH

    def encode_images(self, images):
        tokens = ToyBackbone().embed_colours(F.adaptive_avg_pool2d(images, 12).flatten(2).mT)
        return tokens[:, None].expand(-1, 4, -1, -1)


def get_colour(place, brightness, saturation=0.6):
    return tuple(round(brightness * c) for c in colorsys.hsv_to_rgb(place / 6, saturation, 1))


def draw_image(subject, scene, saturation=0.6):
    # A texture keeps the background from counting as a border or a blank image.
    stripes = 12 * np.sign(np.sin(np.add.outer(np.arange(64), np.arange(64)) * np.pi / 8))
    pixels = (get_colour(scene, 110, saturation) + stripes[..., None]).clip(0)
    image = Image.fromarray(pixels.astype(np.uint8))
    if subject is not None:
        ImageDraw.Draw(image).polygon(OUTLINE, get_colour(subject, 255))
    return image


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("toy"), {"index": [], "backdrops": []}
    for i in range(48):
        place, has_subject = i // 2 % 6, i % 2 == 0
        draw_image(place if has_subject else None, place).save(directory / f"{i}.png")
        caption = f"{'A man in a' if has_subject else 'An empty'} {PLACES[place]}"
        people = [{"polygons": [OUTLINE]}] * has_subject
        rows["index"].append({"image": f"{i}.png", "captions": [caption], "people": people})
    for i in range(8):  # Grey scenes stand for surreal ones.
        draw_image(None, i % 6, saturation=i / 100).save(directory / f"grey{i}.png")
        rows["backdrops"].append({"image": f"grey{i}.png", "label": "surreal_place"})
        rows["backdrops"].append({"image": f"{1 + 2 * i}.png", "label": "ordinary_place"})
    rows["news"] = [rows["index"][5 * i % 48] for i in range(48)]
    rows["people"] = rows["index"][::2]
    rows["uncaptioned"] = [{"image": "0.png"}]
    for name, lines in rows.items():
        (directory / f"{name}.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in lines))
    return directory


@pytest.fixture(scope="module")
def run_fit(directory):
    """Run `fit_head` in `directory`, with few steps. The model `toy` is ToyBackbone."""

    def run(name, *options):
        paths = ["--coco", ".", "--out_dir", name, "--cache_dir", "cache"]
        return main(
            [
                "fit_head",
                *paths,
                "--model",
                "toy",
                "--patch_model",
                "toy",
                "--false_alarm_rate",
                "10%",
                *options,
            ]
        )

    (directory / "toy").mkdir()
    load_backbone, patch_encoder_class = encoders.load_backbone, encoders.CachedPatchEncoder
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setattr(
            encoders,
            "load_backbone",
            lambda model, runtime: (ToyBackbone if model == "toy" else load_backbone)(
                model, runtime
            ),
        )
        patch.setattr(masks, "EPOCH_COUNT", 6)
        patch.setattr(
            fit_command,
            "CachedPatchEncoder",
            lambda model, *arguments: (
                ToyPatchEncoder() if model == "toy" else patch_encoder_class(model, *arguments)
            ),
        )
        patch.setattr(captions, "VOCABULARY_SIZE", 50)
        assert run("first", *INPUTS) == 0
        yield run


INPUTS = ("--news", "news.jsonl", "--backdrops", "backdrops.jsonl")


@pytest.fixture(scope="module")
def head(run_fit, directory):
    return HeadWeights.load(directory / "first" / FILES[0]).build_head(
        ToyBackbone(), ToyPatchEncoder()
    )


def compute_cue(head, name, images, texts=None):
    pixels = head.stack_images(images)
    scores = head.submit_batch(pixels, range(12), texts or [""] * 12)().scores
    return np.array([row.cues[name] for row in scores])


def test_the_fitted_head_finds_subjects_and_ranks_swaps_above_photos(head):
    images = [draw_image(place, (place + shift) % 6) for shift in (0, 3) for place in range(6)]
    subjects = head.segment_images(images)
    assert np.mean(subjects, axis=0)[18:, 18:46].mean() > 0.9
    assert np.mean(subjects) == pytest.approx(0.375, abs=0.05)
    cue = compute_cue(head, "fg_bg", images)
    assert cue[:6].max() < cue[6:].min()


def test_the_fitted_head_judges_captions_and_backdrops_without_a_subject(head):
    scenes = [draw_image(None, place) for place in range(6)]
    texts = [f"An empty {PLACES[(place + shift) % 6]}" for shift in (0, 3) for place in range(6)]
    cue = compute_cue(head, "bg_text", scenes * 2, texts)
    assert cue[:6].max() < cue[6:].min() and cue[:6].mean() < 0 < cue[6:].min()
    cue = compute_cue(head, "backdrop", scenes + [draw_image(None, i, 0.04) for i in range(6)])
    assert cue[:6].max() < cue[6:].min()


def test_the_calibration_has_the_news_and_the_outlined_photos(run_fit, directory):
    reference = Calibration.load(directory / "first" / FILES[1]).reference
    counts = {name: np.isfinite(values).sum() for name, values in reference.items()}
    assert counts == {"fg_text": 48, "bg_text": 96, "fg_bg": 48, "backdrop": 96, "generated": 96}


def test_a_second_fit_uses_the_cache_and_gives_the_same_bytes(run_fit, directory):
    image_count = ToyBackbone.image_count
    assert run_fit("second", *INPUTS) == 0
    assert ToyBackbone.image_count == image_count
    for name in FILES:
        assert (directory / "first" / name).read_bytes() == (
            directory / "second" / name
        ).read_bytes()


def test_a_clip_model_is_fitted_and_named_in_the_file(
    run_fit, directory, run_test, tiny_dino, monkeypatch
):
    tower = {"intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    words = ["[END]", "[START]", "[UNK]", "man", "empty", *PLACES]
    text = {"hidden_size": 24, "vocab_size": len(words), "eos_token_id": 0, "bos_token_id": 1}
    vision = {"hidden_size": 32, "image_size": 32, "patch_size": 8}
    torch.manual_seed(0)
    config = hf.CLIPConfig(
        text_config=tower | text, vision_config=tower | vision, projection_dim=16
    )
    for part in (hf.CLIPModel(config), hf.CLIPImageProcessor()):
        part.save_pretrained("clip")
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    special = [("[START]", 1), ("[END]", 0)]
    tokenizer.post_processor = processors.TemplateProcessing("[START] $A [END]", None, special)
    tokenizer.save("clip/tokenizer.json")
    monkeypatch.setattr(masks, "EPOCH_COUNT", 1)
    # Without --news, a fifth of the photos takes its place.
    assert run_fit("clip-head", "--model", "clip", "--patch_model", tiny_dino) == 0
    weights = directory / "clip-head" / FILES[0]
    assert read_head_info(weights) == (5, str(directory / "clip"), tiny_dino)
    assert Calibration.load(weights.with_name(FILES[1])).weights["generated"] == 0

    (directory / "rows.json").write_text(
        json.dumps([{"image": "0.png", "text": "A man in a beach"}])
    )
    monkeypatch.chdir(directory.parent)
    keys = {"val_file": directory / "rows.json", "hammer": False}
    (row,) = run_test(**keys, sgs={"head": {"weights": weights}}).rows
    assert np.isfinite([row["cue_fg_bg"], row["cue_backdrop"], row["sim_bg_text"]]).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("first", [], "--overwrite"),
        ("new", ["--limit", "5"], "outlined people"),
        ("new", ["--coco", "people.jsonl", *INPUTS], "too few photos"),
        ("new", ["--false_alarm_rate", "0.1%"], "at least 1000"),
        ("new", ["--news", "uncaptioned.jsonl"], "have no `captions`"),
        ("new", ["--backdrops", "index.jsonl"], "ordinary or surreal"),
    ],
)
def test_invalid_data_is_rejected(run_fit, name, options, message, capsys, monkeypatch):
    monkeypatch.setattr(masks, "EPOCH_COUNT", 2)
    assert run_fit(name, *options) == 2
    assert message in capsys.readouterr().err
