import csv
import io
import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import auc

import sgs
from sgs.cli import main
from sgs.config import EvalConfig, parse_config
from sgs.data.in_memory import build_records
from sgs.evaluation.results.evaluation import check_inputs, evaluate_config, evaluate_records
from sgs.evaluation.results.provenance import DGM4_TEST_ROWS
from sgs.evaluation.results.summary import summarize_evaluation
from sgs.report import gallery
from sgs.report.gallery import MAX_CARDS, THUMBNAIL_SIZE
from sgs.report.html import write_report
from sgs.report.terminal import print_summary

pytestmark = pytest.mark.slow

MARKUP = '</p><script>document.title="x"</script> <b>bold</b> <img src=x> &amp; {{ 7 * 7 }} "q"'
TEST_RESULT = r"\[\S+, \S+\].*p\s[=<]\s[01]\.\d{3}"


def build_report(directory, keys, name="report.html"):
    config = parse_config(EvalConfig, {"workers": 0, **keys})
    evaluation = evaluate_config(config, directory / "results")
    summary = summarize_evaluation(evaluation)
    write_report(directory / name, evaluation, summary)
    return directory / name, summary, list(evaluation.generate_rows())


@pytest.fixture(scope="module")
def fused_report(simulation):
    return build_report(*simulation, "fused.html")


@pytest.fixture(scope="module")
def text_report(tmp_path_factory, photos):
    """A report on ids and captions that are difficult to search or to export."""
    directory = tmp_path_factory.mktemp("text")
    photos["rocket"].resize((32, 32)).save(directory / "a.png")
    captions = {
        3156: "The president\u2019s “café” in Tromsø",
        31560: "The mayor's Cafe",
        "@x": "=HYPERLINK(\"x\");-1,\r\n'2' </script> 東京",
        "b": "An ID card, valid from 3156",
    }
    records = [
        {"id": key, "image": "a.png", "text": text, "score": 0.9 - index / 6}
        for index, (key, text) in enumerate(captions.items())
    ]
    (data := directory / "data.json").write_text(json.dumps(records))
    return build_report(directory, {"val_file": data, "detector_table": {"path": data, "on": "id"}})


def write_ablation_report(simulation, name, ablation, **overrides):
    directory, keys = simulation
    keys = {**keys, "ablation": {**ablation, "resamples": 100}, **overrides}
    (config := directory / f"{name}.yaml").write_text(json.dumps(keys))
    output = ["--output_dir", str(directory / "results"), "--log_num", name]
    assert main(["ablate", "--config", str(config), *output]) == 0
    return next(directory.glob(f"results/{name}/ablation/report_*.html"))


def get_card_order(browser):
    return browser.map_elements("article", "+e.dataset.row")


def get_visible_rows(browser):
    return sorted(get_card_order(browser))


def select_option(browser, name, value):
    browser(f"filters.elements.{name}.value = {json.dumps(value)}")
    browser("filters.dispatchEvent(new Event('input'))")


def compute_contrast(*css_colours):
    """Return the WCAG contrast ratio of two `rgb(r, g, b)` colours."""
    channels = np.array([re.findall(r"\d+", colour) for colour in css_colours], float) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    luminances = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    return luminances.max() / luminances.min()


def test_the_page_shows_the_runs_figures_and_filters_its_gallery(browser, fused_report):
    path, summary, rows = fused_report
    browser.open_page(path)
    areas = [summary[system]["AUC_cls"] for system in ("hammer", "scene", "fused")]
    assert browser.get_texts("#AUC_cls td")[:3] == [f"{area:.2f}" for area in areas]
    paths = browser.map_elements(".curve path", "e.getAttribute('d')")[:3]
    curves = [np.array(re.findall(r"([\d.]+) ([\d.]+)", path), float) for path in paths]
    curves = [(points - points[0]) / (points[-1] - points[0]) for points in curves]
    assert [100 * auc(*curve.T) for curve in curves] == pytest.approx(areas, abs=0.1)
    assert len(browser.get_texts(".histogram")) == 3
    assert len(browser.get_texts("#by-outlet tbody tr")) == 4
    assert (
        browser.get_texts("#by-type tbody td")[3] == f"{summary['fused']['false_alarm_rate']:.2f}"
    )
    assert browser("[...document.images].every(image => image.naturalWidth > 0)")

    changed = [row for row in rows if row["hammer_flag"] != row["fused_flag"]]
    broken = [row for row in changed if row["fake_cls"] == "orig"]
    fixed = Counter(row["fake_cls"] for row in changed if row["fake_cls"] != "orig")
    assert browser.get_texts("#changes b") == [str(fixed.total()), str(len(broken))]
    browser.click_element("[value=Broken]")
    assert get_visible_rows(browser) == [row["row"] for row in broken] != []
    browser("filters.elements.type.value = 'scene_mismatch'")
    browser.click_element("[value=Fixed]")
    assert browser.get_texts("output") == [f"{fixed['scene_mismatch']} shown"]
    browser.type_text("[type=search]", "no such caption")
    assert browser.get_texts("article") == []


def test_a_card_has_its_own_rows_explanation(browser, fused_report):
    path, summary, rows = fused_report
    browser.open_page(path)
    cards = browser.map_elements(
        "article",
        """[+e.dataset.row,
        [...e.querySelectorAll(".word.hammer, .word.scene")].map(word => word.textContent),
        Object.fromEntries([...e.querySelectorAll(".box")].map(
            box => [box.classList[1], box.getBBox().x])),
        Object.fromEntries([...e.querySelectorAll("[data-key]")].map(
            line => [line.dataset.key, line.textContent]))]""",
    )
    assert len(cards) > 50
    for index, words, left_edges, findings in cards:
        row = rows[index]
        assert words == [word["text"] for word in row["fused_words"]]
        boxes = {system: row[f"{system}_box"] for system in ("hammer", "scene", "fused")}
        expected = {
            o: box[0] for o, box in {**boxes, "truth": row["fake_image_box"]}.items() if box
        }
        assert left_edges == pytest.approx(expected, abs=0.01)
        assert f"{row['fused_score']:.3f}" in findings["fused_score"]
        if row["scene_score"] is None:
            assert "abstained: no subject" in findings["scene_score"]
        else:
            assert f"threshold of {summary['fusion']['threshold']:.2f}" in findings["scene_score"]
            assert re.match("Background vs. caption.*authentic photos", findings["cue_bg_text"])


def test_a_card_shows_both_the_detectors_and_the_scenes_box(browser, simulation):
    directory, keys = simulation
    path, _, rows = build_report(directory, {**keys, "limit": 20, "fusion": {"threshold": -9}})
    row = next(row for row in rows if row["hammer_box"] and row["scene_box"])
    browser.open_page(path)
    card = f"[data-row='{row['row']}']"
    selector = f"{card} .box:is(.hammer, .scene, .fused)"
    colours = browser.map_elements(selector, "getComputedStyle(e).stroke")
    assert len(set(colours)) == 3
    assert browser.map_elements(".curve path", "getComputedStyle(e).stroke")[:3] == colours
    assert re.match("HAMMER's.*precedence", browser.get_texts(f"{card} [data-key=Box] dd")[0])


def test_outcomes_are_defined_and_include_false_alarms_and_misses(browser, fused_report):
    path, _, rows = fused_report
    browser.open_page(path)
    outcomes = ["Fixed", "Broken", "Still wrong", "Missed", "False alarm", "Right"]
    assert browser.get_texts("#outcome-key strong") == outcomes
    assert "orig" not in browser("[...filters.elements.type].map(option => option.text)")
    for outcome, is_pristine in (("False alarm", True), ("Missed", False)):
        browser.click_element(f"[value='{outcome}']")
        expected = [r for r in rows if (r["fake_cls"] == "orig") == r["fused_flag"] == is_pristine]
        assert get_visible_rows(browser) == [row["row"] for row in expected] != []


def test_search_matches_every_term_scrolls_to_the_matches_and_survives_a_reload(
    browser, fused_report
):
    path, _, rows = fused_report
    browser.open_page(path)
    indices = get_visible_rows(browser)
    for query in ("row", "STORM mayor library"):
        browser("scrollTo(0, document.body.scrollHeight - 2000)")
        browser.type_text("[type=search]", query)
        expected = [i for i in indices if all(w in rows[i]["text"] for w in query.lower().split())]
        assert get_visible_rows(browser) == expected and 0 < len(expected) < len(indices)
        assert 0 < browser.map_elements("article", "e.getBoundingClientRect().top")[0] < 200
    browser.click_element("[value=Fixed]")
    expected = get_visible_rows(browser)
    browser.wait_for_load("Page.reload")
    assert get_visible_rows(browser) == expected != []
    browser.type_text("[type=search]", f"row {expected[0]}")
    assert get_visible_rows(browser) == expected[:1]


@pytest.mark.parametrize("colour_scheme", ["light", "dark"])
def test_a_narrow_screen_shows_the_fused_columns_and_every_filter(
    browser, fused_report, colour_scheme
):
    browser.open_page(fused_report[0], 390, colour_scheme)
    assert browser("document.documentElement.scrollWidth") <= 390
    assert max(browser.map_elements(".description", "e.getBoundingClientRect().right")) <= 390
    visible = "#systems tr > :nth-child(-n+5), .slices tbody td:nth-child(5), form *:not(option)"
    assert browser.get_texts("#systems thead th")[3] == "Fused"
    assert max(browser.map_elements(visible, "e.getBoundingClientRect().right")) <= 378
    assert max(browser.map_elements(".scroll", "(e.scrollLeft = 999, e.scrollLeft)")) > 100
    assert min(browser.map_elements("tbody th", "e.getBoundingClientRect().left")) >= 0
    background = browser("getComputedStyle(document.body).backgroundColor")
    assert (compute_contrast(background, "rgb(0, 0, 0)") < 2) == (colour_scheme == "dark")
    colours = browser.map_elements(
        ".interval, .muted, .gain, .loss, a", "getComputedStyle(e).color"
    )
    assert min(compute_contrast(colour, background) for colour in set(colours)) >= 4.5
    browser.click_element(".zoomable")
    assert browser.map_elements("dialog svg", "e.getBoundingClientRect().width")[0] > 600


def test_the_gallery_is_sorted_and_holds_the_most_confident_errors(
    browser, simulation, monkeypatch
):
    monkeypatch.setattr(gallery, "MAX_CARDS", 30)
    path, _, rows = build_report(*simulation)
    browser.open_page(path)
    order = get_card_order(browser)
    assert order == sorted(order, key=lambda index: -rows[index]["fused_score"])
    rows.sort(key=lambda row: row["fused_score"])
    misses = [r["row"] for r in rows if r["fake_cls"] != "orig" and not r["fused_flag"]]
    false_alarms = [r["row"] for r in rows if r["fake_cls"] == "orig" and r["fused_flag"]]
    browser.click_element("[value='False alarm']")
    assert get_card_order(browser)[:10] == false_alarms[::-1][:10]
    browser.click_element("[value=Missed]")
    select_option(browser, "order", "ascending")
    assert get_card_order(browser)[:10] == misses[:10] and len(misses) > 20


def test_a_directory_gallery_holds_the_most_suspect_photos(
    browser, tiny, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(gallery, "MAX_CARDS", 5)
    paths = [tmp_path / f"photo{index}.png" for index in range(12)]
    for index, path in enumerate(paths):
        photos["coffee"].resize((64, 64)).rotate(30 * index).save(path)
    paths[0].write_text("not a picture")
    detector = sgs.Detector(parse_config(EvalConfig, {**tiny, "workers": 0}))
    evaluation = detector.evaluate_records(build_records(paths, "A cup", None))
    write_report(tmp_path / "a.html", evaluation, summarize_evaluation(evaluation))
    browser.open_page(tmp_path / "a.html")
    expected = sorted(range(1, 12), key=lambda i: -evaluation.columns["hammer_score"][i])[:4]
    assert get_card_order(browser) == [*expected, 0]
    assert browser.map_elements("section", "e.id") == ["gallery", "scores"]
    assert browser.get_texts("header .muted") == [str(tmp_path)]
    select_option(browser, "order", "ascending")
    assert get_card_order(browser) == [*expected[::-1], 0]
    browser.type_text("[type=search]", paths[expected[1]].name)
    assert get_card_order(browser) == [expected[1]]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("cafe", [0, 1]),
        ("CAFÉ tromso", [0]),
        ('president\'s "cafe"', [0]),
        ("mayor\u2019s", [1]),
        ("id 3156", [0]),
        ("ID: @x", [2]),
        ("id 315", []),
        ("id card", [3]),
    ],
)
def test_search_ignores_accents_and_quotation_marks_and_finds_ids(
    browser, text_report, query, expected
):
    browser.open_page(text_report[0])
    browser.type_text("[type=search]", query)
    assert get_visible_rows(browser) == expected


def test_a_search_without_a_match_states_how_many_rows_the_page_holds(browser, fused_report):
    browser.open_page(fused_report[0])
    card_count = len(get_visible_rows(browser))
    assert browser.get_texts("#no-match") == [""]
    browser.type_text("[type=search]", "no such caption")
    assert f"holds {card_count} of the 300 rows" in browser.get_texts("#no-match")[0]


def test_back_restores_the_filters_of_its_address(browser, fused_report):
    browser.open_page(fused_report[0])
    browser.click_element("[value=Fixed]")
    expected = get_visible_rows(browser)
    browser.click_element("[href='#gallery']")
    browser.click_element("[value=Missed]")
    browser.type_text("[type=search]", "storm")
    browser("addEventListener('popstate', () => document.body.id = 'back'); history.back()")
    browser.wait_for_texts("#back")
    assert browser("[location.search, filters.elements.words.value]") == ["?outcome=Fixed", ""]
    assert get_visible_rows(browser) == expected


def test_the_export_has_the_filtered_rows_and_keeps_text_as_text(browser, text_report, tmp_path):
    path, _, rows = text_report
    browser.open_page(path)
    browser.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    browser.click_element("[value=Flagged]")
    browser.click_element("[name=export]")
    while all(e["state"] == "inProgress" for e in browser.get_events("Page.downloadProgress")):
        browser.read_message()
    content = (tmp_path / "gallery.csv").read_bytes().decode()
    assert content.startswith("\ufeff")
    exported = list(csv.DictReader(io.StringIO(content[1:], newline="")))
    assert [row["id"] for row in exported] == ["3156", "31560", "'@x"]
    assert [row["text"] for row in exported[::2]] == [rows[0]["text"], f"'{rows[2]['text']}"]
    scores = [row["hammer_score"] for row in rows[:3]]
    assert [float(row["hammer_score"]) for row in exported] == scores


def test_every_difference_has_a_test_result_or_says_that_it_has_none(browser, fused_report):
    browser.open_page(fused_report[0])
    results = browser.get_texts("#systems td.interval")
    assert len(results) == len(browser.get_texts("#systems tbody tr"))
    assert {re.sub(TEST_RESULT, "tested", text) for text in results} == {"tested", "not tested"}
    assert "not tested" in browser.get_texts("#slices p")[0]


def test_any_kind_of_slice_has_a_table(browser, simulation, tmp_path):
    directory, keys = simulation
    config = parse_config(EvalConfig, {**keys, "limit": 20})
    evaluation = evaluate_config(config, directory / "results")
    summary = summarize_evaluation(evaluation)
    metrics = summary["slices"]["type"]["orig"]
    summary["slices"]["new_kind"] = {"<b>": {**metrics, "rows": 1}, "orig": metrics}
    write_report(tmp_path / "a.html", evaluation, summary)
    browser.open_page(tmp_path / "a.html")
    assert browser.get_texts("#by-new_kind tbody th") == ["<b>", "orig"]


def test_the_outlet_table_states_how_many_rows_it_omits(browser, fused_report):
    browser.open_page(fused_report[0])
    counts = browser.get_texts("#by-outlet tbody td:nth-child(2)")
    omitted = f"omits {300 - sum(map(int, counts))} of the 300 rows"
    assert omitted in browser.get_texts("#by-outlet-description")[0]


def test_an_ablation_states_its_choice_and_tells_gains_from_losses(browser, simulation):
    grid = {"weights": {"fg_bg": 1}, "false_alarm_rate": [0.05, 0.1]}
    ablation = {"grid": grid, "max_added_false_alarms": 0.2}
    browser.open_page(
        write_ablation_report(simulation, "study", ablation, fusion={"false_alarm_rate": 0.5})
    )
    assert "weights.fg_bg=" in browser.get_texts("#chosen")[0]
    assert re.match(
        r"Significant gain:.*Scenes caught \+", browser.get_texts("#significance li")[0], re.S
    )
    false_alarms = "#settings tbody tr:nth-child(2) td:nth-child(5) .loss"
    (loss_colour,) = browser.map_elements(false_alarms, "getComputedStyle(e).color")
    assert loss_colour != browser.map_elements("#settings .gain", "getComputedStyle(e).color")[0]
    browser.click_element("#plots summary")
    assert "best point on these same rows" in browser.get_texts("#plots p")[0]
    assert "gated" in browser("document.getElementById('rules-table').textContent")
    differences = browser.get_texts("#significance .difference")
    cells = browser.get_texts("#settings tbody tr:not(:first-child) td:has(span)")
    assert len(differences) == 6 and len(cells) > 50
    assert all(re.search(TEST_RESULT, text) for text in differences + cells)


def test_an_ablation_says_that_it_chose_the_detector_alone(browser, simulation):
    ablation = {"grid": {"weights": 0, "false_alarm_rate": None}, "max_added_false_alarms": 0}
    path = write_ablation_report(
        simulation, "alone", ablation, limit=60, fusion={"false_alarm_rate": 0.9}
    )
    browser.open_page(path)
    assert browser.get_texts("#chosen strong") == ["HAMMER alone"]
    (header,) = browser.get_texts("header")
    assert "chose HAMMER alone" in header and "abstains" not in header


def test_cards_say_that_the_cascade_skipped_the_detector(browser, simulation):
    directory, keys = simulation
    path, _, rows = build_report(directory, {**keys, "limit": 40, "fusion": {"cascade": "skip"}})
    browser.open_page(path)
    comments = browser.map_elements(
        "[data-key=hammer_score] .comment", "[+e.closest('article').dataset.row, e.textContent]"
    )
    skipped = sorted(index for index, comment in comments if comment == "skipped by the cascade")
    assert skipped == [row["row"] for row in rows if row["scene_flag"]] != []
    assert "Fixed" not in browser.get_texts("#outcome-key strong")


def test_very_long_captions_do_not_stretch_a_card(browser, tiny, photos, tmp_path):
    photos["coffee"].save(tmp_path / "a.jpg")
    records = [{"image": "a.jpg", "text": text} for text in ("word " * 4000, "w" * 20_000)]
    (data := tmp_path / "data.json").write_text(json.dumps(records))
    browser.open_page(build_report(tmp_path, {**tiny, "val_file": data})[0], 390)
    assert [text[-1] for text in browser.get_texts(".caption")] == ["…", "…"]
    assert max(browser.map_elements("article", "e.offsetHeight")) < 800
    assert browser.map_elements("html, article", "e.scrollWidth <= e.clientWidth") == [True] * 3


def test_a_report_of_dgm4s_size(browser, simulation):
    directory, keys = simulation
    records, pipeline = check_inputs(parse_config(EvalConfig, keys))
    records = [replace(records[i % len(records)], id=i // 3) for i in range(DGM4_TEST_ROWS)]
    evaluation = evaluate_records(records, pipeline, directory / "results")
    write_report(path := directory / "large.html", evaluation, summarize_evaluation(evaluation))
    browser.open_page(path)
    assert len(get_visible_rows(browser)) == MAX_CARDS and path.stat().st_size < 15e6
    flags, is_fake = evaluation.row_metrics["fused"].flags, evaluation.row_metrics["fused"].fake
    browser.click_element("[value=Missed]")
    indices = get_visible_rows(browser)
    assert is_fake[indices].all() and not flags[indices].any()
    label = f"Missed {len(indices)} of {np.count_nonzero(is_fake & ~flags):,}"
    assert browser.get_texts("label:has(:checked)") == [label]


@pytest.mark.parametrize(
    ("keys", "columns", "curves"),
    [
        ({"sgs": False}, ["HAMMER"], 2),
        ({"hammer": False}, ["Scene alone"], 2),
        ({"hammer": False, "fusion": {"weights": {"fg_bg": 0}}, "limit": 1}, ["Scene alone"], 0),
        ({"fusion": {"cascade": "skip"}}, ["Scene alone", "Fused"], 2),
    ],
)
def test_a_run_with_parts_missing_has_a_report(browser, simulation, keys, columns, curves):
    directory, base = simulation
    path, summary, _ = build_report(directory, {**base, "limit": 60, **keys})
    browser.open_page(path)
    assert browser.get_texts("#systems thead th")[1:-1] == columns
    assert len(browser.get_texts(".roc")) == curves
    assert browser.get_texts("header .note") == [note.replace("`", "") for note in summary["notes"]]


def test_markup_stays_text_beside_unlabelled_and_error_rows(browser, tiny, photos, tmp_path):
    photos["astronaut"].save(tmp_path / 'a"<b>.png')
    (tmp_path / "<i>.png").write_text("not a picture")
    records = [{"id": MARKUP[:40], "image": x, "text": MARKUP} for x in ('a"<b>.png', "<i>.png")]
    (data := tmp_path / "<u>.json").write_text(json.dumps(records))
    browser.open_page(build_report(tmp_path, {**tiny, "val_file": data})[0])
    assert browser.get_texts(".caption") == [MARKUP] * 2
    assert browser.get_texts("body :is(b, u, i)") == []
    assert browser("[document.scripts.length, document.images.length]") == [1, 1]
    assert browser("document.title") == f"HAMMER-SGS: {data}"
    assert browser.get_texts(".badge")[1] == "Error"
    assert "<i>.png" in browser.get_texts("article .headline")[1]
    assert browser.get_texts("#metrics") == []


def test_a_users_detector_and_outlets_keep_their_names(browser, photos, tmp_path, capsys):
    records = [
        {"image": f"origin/{outlet}/a.png", "text": "", "fake_cls": label, "score": 0.9}
        for outlet, label in (("AT&T", "orig"), ("bbc", "face_swap&text_swap"))
    ]
    for record in records:
        (tmp_path / record["image"]).parent.mkdir(parents=True)
        photos["rocket"].save(tmp_path / record["image"])
    (data := tmp_path / "data.json").write_text(json.dumps(records))
    keys = {"val_file": data, "detector_table": {"path": data, "on": "image"}}
    path, summary, _ = build_report(tmp_path, keys)
    browser.open_page(path)
    assert browser.get_texts("#by-outlet tbody th") == ["AT&T", "bbc"]
    assert browser("[...filters.elements.outlet].map(option => option.text)")[1] == "AT&T"
    assert "face_swap + text_swap" in browser.get_texts("#by-type tbody th")
    assert browser.get_texts("#systems thead th")[1:-1] == ["Detector"]
    assert "under Detector" in browser.get_texts("header .note")[0]
    print_summary(summary)
    assert "% of 2 rows Detector" in " ".join(capsys.readouterr().out.split())


def test_the_largest_gallery_stays_under_15_mb(tiny, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(*THUMBNAIL_SIZE[::-1], 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    records = [{"image": "noise.png", "text": "< " * 5000}] * (2 * MAX_CARDS)
    (data := tmp_path / "data.json").write_text(json.dumps(records))
    page = build_report(tmp_path, {**tiny, "val_file": data})[0].read_text()
    assert page.count("<article") == MAX_CARDS
    assert f"holds {MAX_CARDS} of the {2 * MAX_CARDS} rows" in page
    assert len(page) < 12e6  # An ablation's plots take up to 3 MB more.
