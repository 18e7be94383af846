from pathlib import Path

import pytest

from hammer.config import HammerConfig
from sgs.base.errors import InputError
from sgs.config import EvalConfig, load_config, parse_config
from sgs.detectors.hammer.architecture import build_architecture

ORIGINAL_KEYS = """
train_file: ["../../datasets/DGM4/metadata/train.json"]
val_file: ["../../datasets/DGM4/metadata/test.json"]
bert_config: 'configs/config_bert.json'
image_res: 256
vision_width: 768
embed_dim: 256
batch_size_train: 64
batch_size_val: 256
temp: 0.07
queue_size: 65536
momentum: 0.995
alpha: 0.4
max_words: 50
label_smoothing: 0.0
loss_MAC_wgt: 0.1
loss_giou_wgt: 0.1
optimizer: {opt: adamW, lr: 2e-5}
schedular: {sched: cosine, min_lr: 1e-6}
"""
ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 25)
)


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, *overrides, **flags):
        (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
        return load_config(EvalConfig, tmp_path / "c.yaml", overrides, **flags)

    return load_text


def test_the_original_s_config_is_hammer_alone(load_text):
    config = load_text(ORIGINAL_KEYS)
    assert config.detector.type == "hammer" and config.sgs is None
    assert build_architecture(config) == HammerConfig()


def test_overrides_are_dotted_yaml_and_flags_take_precedence(load_text):
    config = load_text(
        "\ufeffval_file: [{path: a.json}]\r\nsgs: {head: true}\r\ndevice: cuda",
        *("fusion.weights.fg_bg=1e-4", "val_file.0.only=orig", "sgs=null", "device=mps"),
        device="cpu",
        checkpoint=None,
    )
    assert config.fusion.weights == {"fg_bg": 1e-4}
    assert (config.val_file[0].path, config.val_file[0].only) == (Path("a.json"), ["orig"])
    assert (config.sgs, config.device) == (None, "cpu")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("val_fle: a.json", "Did you mean 'val_file'"),
        ("fusion: {wieghts: {}}", "'fusion.wieghts'. Did you mean 'weights'"),
        ("val_file: [{path: a, root: b}]", "Did you mean 'data_root'"),
        ("limit: 0\nprecision: half", "(?s)2 problems.*limit.*precision"),
        ("fusion: {weights: {fg_bg: -1}}", "fusion.weights.fg_bg"),
        ("fusion: {threshold: .nan}", "finite"),
        ("limit: 1\n  a: b: c", "not valid YAML at line 2"),
        ("limit: 1\nlimit: 2", "duplicate key"),
        ("limit: !!python/name:os.getcwd", "not valid YAML"),
        ("- a list", "not a config"),
        pytest.param("a: " + "[" * 5000 + "]" * 5000, "over the limit", id="nesting"),
        pytest.param(ALIAS_BOMB, "over the limit", id="aliases"),
    ],
)
def test_invalid_configs_are_refused(load_text, text, message):
    with pytest.raises(InputError, match=message):
        load_text(text)


def test_unknown_keys_are_reported_together_without_distant_suggestions(load_text):
    with pytest.raises(InputError) as error:
        load_text(ORIGINAL_KEYS + "images_file: a\ndeit_checkpoint: b\nLoss_sim_wgt: 1\nlimt: 2")
    unmatched, typo = error.value.problems
    assert "unknown keys 'images_file', 'deit_checkpoint', 'Loss_sim_wgt'. Choose" in unmatched
    assert "Did you mean" not in unmatched and "Did you mean 'limit'" in typo


def test_cscl_s_own_config_selects_cscl(load_text):
    text = "val_file: [a.json]\nvision_width: 768\nloss_BIC_wgt: 1\nLoss_sim_wgt: 10"
    config = load_text(text, "detector.batched=true")
    assert config.detector.model_dump() == {"type": "cscl", "batched": True}
    assert (config.text_encoder, config.default_epoch) == ("roberta-base", "49")
    with pytest.raises(InputError, match="unknown key 'Loss_sim_wgt'"):
        load_text(text, "detector=hammer")


@pytest.mark.parametrize("name", ["test", "hammer", "scene", "cscl", "dgm4plus", "demo", "paper"])
def test_built_in_configs_load_by_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(EvalConfig, name).val_file


def test_an_override_extends_a_shorthand_value():
    values = {"val_file": "a.json", "detector_table": "s.csv", "sgs": {"segmenter": "centre"}}
    overrides = ["val_file.0.only=orig", "val_file.1=b.json", "detector_table.scale=logit"]
    overrides += ["val_file.1.split=tune", "val_file.1.split.seed=3", "sgs.segmenter.side=0.5"]
    overrides += ["sgs.tables.mine=t.csv", "sgs.tables.mine.on=id"]
    config = parse_config(EvalConfig, values, overrides)
    first, second = config.val_file
    assert (first.path.name, first.only, second.split.seed) == ("a.json", ["orig"], 3)
    assert (config.detector_table.path.name, config.detector_table.scale) == ("s.csv", "logit")
    assert config.sgs.segmenter.model_dump() == {"type": "centre", "side": 0.5}
    assert config.sgs.tables["mine"].on == ["id"]
