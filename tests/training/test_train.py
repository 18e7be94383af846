"""`sgs train` on a tiny model. Only the test of hammer-small needs a download."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sgs.cli import main
from sgs.training.trainer import Trainer

TOOL = Path(__file__).parents[2] / "tools/train.py"


@pytest.fixture
def config(tmp_path, fixture_records):
    """One file for `train` and `test`, with a vocabulary of its own."""
    texts = " ".join(row["text"] for row in json.loads(fixture_records.read_text()))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted(set(texts.lower().split()))]
    (tmp_path / "vocab.txt").write_text("\n".join(words), encoding="utf-8")
    bert = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
    bert |= {"num_hidden_layers": 2, "fusion_layer": 1, "vocab_size": len(words)}
    (tmp_path / "bert.json").write_text(json.dumps(bert))
    (tmp_path / "no_dropout.json").write_text(json.dumps({**bert, "hidden_dropout_prob": 0}))
    keys = {
        **dict.fromkeys(("train_file", "val_file"), fixture_records),
        **{"bert_config": tmp_path / "bert.json", "text_encoder": tmp_path, "vision_layers": 1},
        **{"image_res": 32, "batch_size_train": 4, "embed_dim": 8, "queue_size": 20},
        **{"device": "cpu", "workers": 0, "report": False, "training": {"pretrained": False}},
        "optimizer": {"lr": 1e-3, "lr_img": 2e-3},
        "schedular": {"epochs": 3, "warmup_epochs": 0},
    }
    (tmp_path / "tiny.yaml").write_text(json.dumps(keys, default=str))
    return ["--config", str(tmp_path / "tiny.yaml"), "--output_dir", str(tmp_path)]


def read_history(directory):
    return [json.loads(line) for line in (directory / "log.txt").read_text().splitlines()[:-1]]


def load_weights(directory):
    return torch.load(directory / "checkpoint_last.pth")["model"]


def read_reported_auc(directory):
    return json.loads((directory / "evaluation/results_all.txt").read_text())["val_AUC_cls"]


@pytest.mark.parametrize("precision", ["auto", "float16"])
@pytest.mark.slow
def test_training_lowers_the_loss_and_test_loads_the_best_checkpoint(
    config, tmp_path, device, precision
):
    run = [*config, "-l", "a", "--device", device, "--token_momentum"]
    options = ["training.accumulate=2", f"training.mixed_precision={precision}"]
    assert main(["train", *run, *options, "schedular.epochs=5", "--model_save_epoch", "3"]) == 0
    lines = read_history(tmp_path / "loga")
    assert float(lines[-1]["train_loss_MLC"]) < 0.95 * float(lines[0]["train_loss_MLC"])
    saved = {path.stem for path in (tmp_path / "loga").glob("*.pth")}
    assert saved == {f"checkpoint_{name}" for name in ("best", "last", "03", "04")}
    events = EventAccumulator(str(tmp_path / "loga")).Reload().Scalars("epoch/val_AUC_cls")
    scores = [float(line["val_AUC_cls"]) for line in lines]
    assert [event.value for event in events] == pytest.approx(scores)
    assert main(["test", *run]) == 0
    assert float(read_reported_auc(tmp_path / "a")) == max(scores)


@pytest.mark.slow
def test_resuming_repeats_an_uninterrupted_run(config, tmp_path, monkeypatch, capsys):
    assert main(["train", *config, "-l", "uninterrupted"]) == 0
    run_epoch = Trainer.run_epoch

    def interrupt_third_epoch(self, samples, epoch, log):
        if epoch == 2:
            raise KeyboardInterrupt
        return run_epoch(self, samples, epoch, log)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run_epoch", interrupt_third_epoch)
        assert main(["train", *config, "-l", "resumed"]) == 130
    assert main(["train", *config, "-l", "resumed", "--resume", "False"]) == 2
    assert "already holds checkpoints" in capsys.readouterr().err
    assert main(["train", *config, "-l", "resumed", "--resume", "optimizer.lr=1"]) == 2
    assert "another optimizer" in capsys.readouterr().err
    assert main(["train", *config, "-l", "resumed", "--resume", "True"]) == 0
    uninterrupted, resumed = tmp_path / "loguninterrupted", tmp_path / "logresumed"
    assert read_history(resumed) == read_history(uninterrupted)
    torch.testing.assert_close(load_weights(resumed), load_weights(uninterrupted), rtol=0, atol=0)
    best = [
        torch.load(directory / "checkpoint_best.pth")["epoch"]
        for directory in (uninterrupted, resumed)
    ]
    assert best[0] == best[1]


@pytest.mark.slow
def test_two_processes_equal_gradient_accumulation_in_one_process(config, tmp_path):
    # One step over all 16 records, a row at a time, so that their order cannot matter.
    run = [*config, f"bert_config={tmp_path / 'no_dropout.json'}"]
    run += ["training.global_batch_size=16", "training.augment=false", "batch_size_train=1"]
    run += ["training.mixed_precision=off", "optimizer.opt=sgd", "schedular.epochs=1"]
    run += ["optimizer.lr=0.1", "optimizer.lr_img=0.1"]
    assert main(["train", *run, "-l", "one"]) == 0
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2"]
    launcher += ["--rdzv_backend", "c10d", "--rdzv_endpoint", "127.0.0.1:0"]
    launcher += ["--local_addr", "127.0.0.1"]
    subprocess.run([*launcher, "--", TOOL, *run, "--log_num", "two"], check=True)
    one, two = load_weights(tmp_path / "logone"), load_weights(tmp_path / "logtwo")
    for state in (one, two):
        for queue in ("image_queue", "text_queue"):
            state[queue] = state[queue].sort(dim=1).values
    torch.testing.assert_close(two, one)
    (first,), (second,) = read_history(tmp_path / "logone"), read_history(tmp_path / "logtwo")
    assert (second["val_AUC_cls"], second["val_ACC_tok"]) == (
        first["val_AUC_cls"],
        first["val_ACC_tok"],
    )


@pytest.mark.slow
def test_a_small_model_trains_from_cached_features(tmp_path, fixture_records, capsys):
    data = [f"val_file={fixture_records}", "limit=4", "workers=0", "--output_dir", str(tmp_path)]
    train = ["train", "--config", "train-small", *data, f"train_file={fixture_records}"]
    train += ["batch_size_train=2", "training.small.width=32", "-l", "s"]
    assert main([*train, "schedular.epochs=1"]) == 0
    cached = {path: path.stat().st_mtime_ns for path in tmp_path.glob("features/*.pth")}
    assert len(cached) == 2
    assert main([*train, "schedular.epochs=2", "--resume"]) == 0
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("features/*.pth")} == cached
    assert [line["epoch"] for line in read_history(tmp_path / "logs")] == [0, 1]
    assert main(["test", "--config", "hammer", *data, "-l", "s", "report=false"]) == 0
    assert "demonstration model" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train_file=[]"], "needs `train_file`"),
        (["limit=1"], "both pristine and fake"),
        (["batch_size_train=17"], "only 16 training records"),
        (["queue_size=2"], "only 2 queue_size"),
        (["training.global_batch_size=6"], "must be a multiple"),
        (["training.acumulate=2"], "'accumulate'"),
        (
            ["optimizer.opt=sgd", "optimizer.lr=10", "loss_BIC_wgt=1000", "batch_size_train=1"],
            "no longer finite",
        ),
        (["--resume"], "to resume from"),
        (["--checkpoint", "hammer-small"], "training.small"),
        (["training.pretrained=true", "training.image_encoder=."], "no model.safetensors"),
    ],
)
def test_bad_input_is_refused_with_the_cause(config, capsys, arguments, message):
    assert main(["train", *config, *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_an_unreadable_image_in_a_worker_is_named(config, tmp_path, capsys):
    Image.new("RGB", (8, 8)).save(tmp_path / "good.png")
    (tmp_path / "bad.png").write_text("not a picture")
    (tmp_path / "rows.csv").write_text("image,text,fake_cls\ngood.png,a,orig\nbad.png,b,text_swap")
    data = [f"train_file={tmp_path / 'rows.csv'}", "batch_size_train=2", "workers=1"]
    assert main(["train", *config, *data]) == 2
    error = capsys.readouterr().err
    assert "bad.png" in error
    assert "Traceback" not in error


def test_a_fake_with_no_manipulation_type_is_refused(config, tmp_path, capsys):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / "rows.csv").write_text("image,text,fake_cls\na.png,a,real\na.png,b,fake")
    assert main(["train", *config, f"train_file={tmp_path / 'rows.csv'}"]) == 2
    assert "'fake' has no manipulation type" in capsys.readouterr().err
