import argparse
import csv

import pytest

from sgs.cli import main
from sgs.commands import check_crops
from sgs.scoring import crop_caption
from sgs.scoring.networks.captions import Captioner


@pytest.fixture
def run_checker(tmp_path, monkeypatch, photos, tiny_blip):
    monkeypatch.chdir(tmp_path)
    images = list(photos.values())
    for side, offset in (("fg", 0), ("bg", 1)):
        (tmp_path / side).mkdir()
        for n in range(10):
            image = images[(n + offset) % 4].resize((40 + n, 50 + offset))
            image.save(tmp_path / side / f"00{n}.png")

    def run(*flags):
        directories = ["--fg_dir", "fg", "--bg_dir", "bg", "--out_csv", "out.csv"]
        status = main(["check_crops", *directories, "--caption_model", tiny_blip, *flags])
        with (tmp_path / "out.csv").open(newline="") as file:
            return status, list(csv.DictReader(file))

    return run


@pytest.mark.slow
def test_columns_and_labels(run_checker, tmp_path):
    status, rows = run_checker("--threshold", "0.8")
    assert status == 0
    assert ",".join(rows[0]) == "id,fg_path,bg_path,fg_text,bg_text,sts01,label"
    assert [row["id"] for row in rows] == [f"00{n}" for n in range(10)]
    assert rows[7]["bg_path"] == str(tmp_path / "bg/007.png")
    for row in rows:
        assert len(row["sts01"]) == len("0.0000")
        assert row["label"] == ("Match" if float(row["sts01"]) >= 0.8 else "Mismatch")


@pytest.mark.slow
def test_every_unusable_pair_is_reported(run_checker, tmp_path, capsys):
    (tmp_path / "bg/001.png").unlink()
    (tmp_path / "fg/002.png").write_text("not a picture")
    (tmp_path / "fg/003.png").rename(tmp_path / "fg/=1+1.png")
    status, rows = run_checker()
    errors = {row["id"] for row in rows if row["label"].startswith("ERROR: ") and not row["sts01"]}
    assert (status, len(rows), errors) == (1, 11, {"001", "002", "003", "'=1+1"})
    assert "id 002: Cannot read the image" in capsys.readouterr().err


@pytest.mark.slow
def test_an_interrupted_run_resumes(run_checker, tmp_path, monkeypatch):
    batch_sizes, caption = [], Captioner._caption_batch

    def count_calls(self, crops):
        batch_sizes.append(len(crops))
        if len(batch_sizes) == 2:
            raise KeyboardInterrupt
        return caption(self, crops)

    monkeypatch.setattr(Captioner, "_caption_batch", count_calls)
    status, first = run_checker()
    assert (status, len(first)) == (130, 8)
    status, rows = run_checker()
    assert (status, len(rows), rows[:8], batch_sizes) == (0, 10, first, [16, 4, 4])
    (tmp_path / "fg/000.png").write_bytes((tmp_path / "bg/000.png").read_bytes())
    assert run_checker()[1][0]["sts01"] == "1.0000"
    assert (
        run_checker("--max_new_tokens", "2", "--max_images", "1")[1][0]["bg_text"]
        != rows[0]["bg_text"]
    )


@pytest.mark.slow
def test_a_model_that_cannot_load_keeps_the_last_results(run_checker, tiny_dino, capsys):
    _, rows = run_checker("--max_images", "2", "--caption_dtype", "bfloat16")
    assert run_checker("--caption_model", tiny_dino) == (2, rows)
    assert "Cannot load the model" in capsys.readouterr().err


def test_the_command_and_the_scorer_share_the_released_defaults():
    check_crops.add_arguments(parser := argparse.ArgumentParser())
    args = parser.parse_args(["--out_csv", "x"])
    scorer = crop_caption.CropCaption
    assert (args.caption_model, args.sts_model) == (scorer.model, scorer.sts_model)
    assert (args.max_new_tokens, args.threshold) == (scorer.max_new_tokens, crop_caption.THRESHOLD)
    assert (args.caption_device, args.caption_dtype, args.threshold) == ("cpu", "fp32", 0.55)
