import json

import pandas as pd
import pytest

from sgs.base.errors import InputError
from sgs.cli import main
from sgs.commands.compare import compare_runs, parse_named_runs


def compare_paths(*paths):
    return compare_runs(parse_named_runs(list(map(str, paths))))[:3]


@pytest.fixture(scope="module")
def runs(simulated):
    for name, keys in {"alone": {"sgs": False}, "both": {}, "fewer": {"limit": 50}}.items():
        assert simulated.run("test", name, **keys) == 0
    return simulated.results


def test_two_runs_compare_as_an_ablation_does(simulated, runs):
    arguments = ["--compare", runs / "alone", runs / "both", "--output_dir", runs, "-l", "pair"]
    assert main(["ablate", *map(str, arguments)]) == 0
    other = pd.read_csv(runs / "pair/comparison/summary.csv").iloc[1]
    assert simulated.run("ablate", "pair", ablation={"grid": {}}) == 0
    expected = simulated.ablation("pair")["results"][1]
    assert (other.fixed, other.broken) == (expected["fixed"], expected["broken"])
    for key, interval in expected["intervals"].items():
        assert other[key] == pytest.approx(expected["metrics"][key], abs=1e-3)
        assert [other[f"{key}_low"], other[f"{key}_high"]] == pytest.approx(interval, abs=1e-3)


def test_any_number_of_named_runs_compare_and_older_files_count_words(runs, tmp_path):
    lines = (runs / "both/evaluation/predictions_all.jsonl").read_text().splitlines()
    rows = [
        {k: v for k, v in json.loads(line).items() if "_token_counts" not in k} for line in lines
    ]
    (tmp_path / "older.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = ["ablate", "--output_dir", str(tmp_path), "-l", "named", "--compare"]
    command += [f"Base={runs / 'alone'}", f"A & B={runs / 'both'}"]
    for last, heading in ((runs / "both", "Token F1"), (tmp_path / "older.jsonl", "Word F1")):
        assert main([*command, str(last)]) == 0
        table = pd.read_csv(tmp_path / "named/comparison/table_runs.csv")
        assert table.name.tolist() == ["Base", "A & B", "Run C"]
        # Every simulated word is one piece, so both measures agree.
        assert table.F1_tok[1] == table.F1_tok[2] != table.F1_tok[0]
        assert heading in (tmp_path / "named/comparison/table_runs.md").read_text()
    assert main(command[:-1]) == main([*command, command[-1]]) == 2


def test_order_does_not_matter_and_error_rows_leave_both_runs(runs, tmp_path):
    rows = (runs / "both/evaluation/predictions_all.jsonl").read_text().splitlines()
    rows[0] = json.dumps({**json.loads(rows[0]), "error": "unreadable", "fused_flag": None})
    (tmp_path / "reversed.jsonl").write_text("\n".join(reversed(rows)))
    (_, other), count, _ = compare_paths(runs / "both", tmp_path / "reversed.jsonl")
    assert (count, other.fixed, other.broken) == (399, 0, 0)
    assert set(other.intervals.values()) == {(0, 0)}


def test_runs_on_different_records_are_refused(runs):
    with pytest.raises(InputError, match="not runs on the same records"):
        compare_paths(runs / "both", runs / "fewer")


@pytest.mark.parametrize("label", ["fake_image_box", "fake_text_pos"])
def test_runs_with_different_labels_are_refused(runs, tmp_path, label):
    first, *rest = (runs / "both/evaluation/predictions_all.jsonl").read_text().splitlines()
    first = json.dumps({**json.loads(first), label: [1, 2, 3, 4]})
    (tmp_path / "other.jsonl").write_text("\n".join([first, *rest]))
    with pytest.raises(InputError, match="not runs on the same records"):
        compare_paths(runs / "both", tmp_path / "other.jsonl")
