import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image

import sgs
from sgs.cli import main
from sgs.evaluation.results.evaluation import Evaluation

SCORER = """
from sgs.scoring.base import Scores

class Scorer:
    cues = {"score": "picture"}

    def __call__(self, samples):
        return [Scores({"score": 1.0}) for _ in samples]
"""


@pytest.fixture(scope="module")
def run(simulation):
    directory, keys = simulation
    (config := directory / "plots.yaml").write_text(json.dumps({**keys, "report": False}))
    output = ["--output_dir", str(directory / "results"), "--log_num", "plots"]
    assert main(["test", "--config", str(config), *output, "limit=100"]) == 0
    return directory / "results/plots"


def plot_samples(run, path, *arguments):
    return main(["plot_samples", "--run", str(run), "--out", str(path), *map(str, arguments)])


def read_svg_text(path):
    return " ".join(element.text for element in ElementTree.parse(path).iterfind(".//{*}text"))


def test_a_figure_has_its_rows_boxes_captions_scores_and_legend_as_text(run, tmp_path):
    frame = sgs.load_run(run).dropna(subset=["hammer_box", "fake_image_box", "subject_box"])
    rows, path = frame.head(2), tmp_path / "a.svg"
    assert plot_samples(run, path, "--rows", ",".join(map(str, rows.row))) == 0
    text, threshold = read_svg_text(path), Evaluation.load(run).provenance.fusion["threshold"]
    for row in rows.itertuples():
        assert row.text in text and f"HAMMER score {row.hammer_score:.3f}" in text
        assert re.search(rf"Scene score {row.scene_score:.2f} [>≤] {threshold:.2f}", text)
    assert all(n in text for n in ("Subject mask", "HAMMER box", "Fused box", "Labelled box"))
    owners = re.findall(r'id="(\w+)-box', path.read_text())
    assert owners.count("hammer") == owners.count("truth") == 3  # The legend has one of each.


@pytest.mark.slow
def test_a_pdf_embeds_truetype_fonts_and_imports_no_torch(run, tmp_path):
    code = "import sys, sgs.cli; sys.exit(sgs.cli.main() or 'torch' in sys.modules)"
    arguments = ["plot_samples", "--run", run, "--rows", "0", "--out", tmp_path / "a.pdf"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    content = (tmp_path / "a.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content


def test_rows_are_selected_by_outcome(run, tmp_path, capsys):
    arguments = ["--outcome", "fixed,false alarm,missed", "--count", 1]
    assert plot_samples(run, tmp_path / "a.svg", *arguments) == 0
    indices = re.search(r"rows ([\d,]+)", capsys.readouterr().out)[1].split(",")
    rows = sgs.load_run(run).iloc[list(map(int, indices))]
    assert (rows.fake_cls == "orig").tolist() == [False, True, False]
    assert rows.fused_flag.tolist() == [True, True, False] and not rows.hammer_flag.iloc[0]


def test_the_most_confident_rows_are_selected(run, tmp_path, capsys):
    arguments = ["--outcome", "missed,false_alarm", "--count", 2, "--most_confident"]
    assert plot_samples(run, tmp_path / "a.svg", *arguments) == 0
    frame = sgs.load_run(run).sort_values("fused_score")
    misses, pristine = frame.row[frame.fake_cls != "orig"], frame.row[frame.fake_cls == "orig"]
    expected = [*misses.iloc[:2], *pristine.iloc[:-3:-1]]
    assert f"rows {','.join(map(str, expected))} to" in capsys.readouterr().out


def test_an_older_run_without_hashes_or_stored_masks_is_drawn(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "results/copy")
    rows = Evaluation.load(run).generate_rows()
    rows = [{**row, "image_sha256": None, "dataset": None} for row in rows]
    path = next(copy.glob("evaluation/predictions_*"))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    index = next(row["row"] for row in rows if row["subject_box"])
    assert plot_samples(copy, tmp_path / "a.png", "--rows", index, "--width", 2) == 0
    assert "are not stored" in capsys.readouterr().err
    assert Image.open(tmp_path / "a.png").width == 600


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rows", 100], "There is no row 100"),
        (["--outcome", "flagged"], "No row has the outcome flagged"),
        (["--outcome", "fixed", "--count", 0], "--count must be positive"),
        (["--rows", 0, "--columns", 9, "--width", 3], "9 columns do not fit"),
        (["--rows", 0, "--out", "a.docx"], "--out must end in"),
        (["--rows", 0, "--data_root", "absent"], "does not exist"),
        (["--rows", 0, "--most_confident"], "needs --outcome"),
        (["--rows", 0], "pass --overwrite"),
    ],
)
def test_bad_arguments_are_input_errors(run, tmp_path, capsys, arguments, message):
    (path := tmp_path / "a.pdf").write_text("a paper")
    assert plot_samples(run, path, *arguments) == 2
    assert message in capsys.readouterr().err and path.read_text() == "a paper"


@pytest.mark.slow
def test_precomputed_masks_are_found_by_id(run_test, photos, tmp_path):
    photos["coffee"].save(tmp_path / "a.jpg")
    (tmp_path / "masks").mkdir()
    Image.new("L", photos["coffee"].size, 255).crop((-99, 0, 501, 400)).save(
        tmp_path / "masks/x.png"
    )
    (data := tmp_path / "data.json").write_text(
        '[{"id": "x", "image": "a.jpg", "text": "$\\\\a{$"}]'
    )
    (tmp_path / "scorer.py").write_text(SCORER)
    segmenter = {"type": "precomputed", "masks": tmp_path / "masks"}
    scene = {
        "head": False,
        "segmenter": segmenter,
        "scorers": {"mine": f"{tmp_path}/scorer.py:Scorer"},
    }
    fusion = {"weights": {"mine": 1}, "threshold": 0.5}
    run = run_test(val_file=data, hammer=False, sgs=scene, fusion=fusion)
    assert plot_samples(run.directory, tmp_path / "a.svg", "--outcome", "flagged") == 0
    text = read_svg_text(tmp_path / "a.svg")
    assert "Subject mask" in text and r"$\a{$" in text and "Scene score 1.00 > 0.50" in text


def test_a_changed_image_is_rejected(run, tmp_path, capsys):
    (image := tmp_path / sgs.load_run(run).image[0]).parent.mkdir(parents=True)
    Image.new("RGB", (4, 4)).save(image)
    assert plot_samples(run, tmp_path / "a.pdf", "--rows", 0, "--data_root", tmp_path) == 2
    assert "has changed since the run" in capsys.readouterr().err
