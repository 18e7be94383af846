import csv

from sgs.evaluation.metrics.paired import Comparison
from sgs.evaluation.metrics.specs import HEADINGS
from sgs.report.table_files import write_results
from sgs.report.tables import print_results


def build_result(name):
    metrics = {**dict.fromkeys(HEADINGS), "scene_recall": 50.0}
    intervals = {**dict.fromkeys(HEADINGS), "scene_recall": (-2.5, -1e-9)}
    return Comparison(
        name, metrics, {**metrics, "scene_recall": -1.0}, intervals, 3, 1200, news_items=5
    )


def test_names_stay_text_and_numbers_stay_numbers(tmp_path, capsys):
    results = [build_result("=1+1"), build_result("[b]\\input{x}%\x1b")]
    write_results(tmp_path, results, 10, ["one\n\\two"])
    rows = list(csv.DictReader((tmp_path / "summary.csv").read_text().splitlines()))
    assert (rows[0]["name"], rows[0]["scene_recall_diff"], rows[0]["AUC_cls"]) == (
        "'=1+1",
        "-1.0",
        "",
    )
    latex = (tmp_path / "table.tex").read_text()
    assert r"{[}b{]}\textbackslash{}input\{x\}\%\textbackslash{}x1b & 50.00 & -- & 3" in latex
    assert "$[-2.50, 0.00]$" in latex
    assert "\n\\two" not in latex
    print_results(results, results[1], 10, [])
    output = capsys.readouterr().out
    assert "[b]\\input{x}%\\x1b" in output
    for table in (latex, output):
        assert "False alarms" in table
        assert "AUC" not in table
        assert "5 news items, too few" in table
