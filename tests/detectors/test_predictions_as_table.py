"""A run's predictions as `detector_table`, and the identities that any table carries."""

import json
import random

import numpy as np
import pandas as pd
import pytest

from sgs import load_run
from sgs.config import TableConfig
from sgs.data.record import Record
from sgs.data.score_tables import join_rows


@pytest.fixture(scope="module")
def records(simulated):
    return json.loads((simulated.directory / simulated.test).read_text())


def run_table(simulated, name, table, **keys):
    keys = {"checkpoint": None, "detector_table": table, **keys}
    return simulated.run("test", name, **keys)


def get_predictions_file(simulated, name):
    return str(simulated.results / name / "evaluation/predictions_all.jsonl")


def write_records(simulated, name, records):
    (directory := simulated.directory / "DGM4/metadata" / name).mkdir()
    (directory / "test.json").write_text(json.dumps(records))
    keys = {"data_root": str(simulated.directory), "dataset": "dgm4"}
    return {"val_file": str(directory / "test.json"), **keys}


def assert_same_metrics(actual, expected):
    assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("order", ["same", "shuffled"])
def test_predictions_give_the_same_metrics_in_any_order(simulated, records, order):
    assert simulated.run("test", "original") == 0
    shuffled = random.Random(0).sample(records, len(records))
    keys = write_records(simulated, order, shuffled if order == "shuffled" else records)
    assert run_table(simulated, order, get_predictions_file(simulated, "original"), **keys) == 0
    expected = simulated.read_metrics("original")
    assert expected["hammer"]["MAP"] > 90
    for system in ("hammer", "fused"):
        assert_same_metrics(simulated.read_metrics(order)[system], expected[system])


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_exported_predictions_are_recognized(simulated, tmp_path, suffix):
    assert simulated.run("test", "original") == 0
    frame = load_run(simulated.results / "original")
    getattr(frame, f"to_{suffix[1:]}")(path := tmp_path / f"renamed{suffix}")
    assert run_table(simulated, "exported", str(path), sgs=False) == 0
    expected = simulated.read_metrics("original")["hammer"]
    assert_same_metrics(simulated.read_metrics("exported")["hammer"], expected)


@pytest.mark.parametrize(
    ("keys", "column", "system"),
    [({"hammer": False}, "score", "scene"), ({}, "fused_score", "fused")],
)
def test_the_scene_and_fused_outputs_are_tables_too(simulated, keys, column, system):
    assert simulated.run("test", system, **keys) == 0
    table = {"path": get_predictions_file(simulated, system), "column": column}
    assert run_table(simulated, "again", table, sgs=False) == 0
    assert_same_metrics(
        simulated.read_metrics("again")["hammer"], simulated.read_metrics(system)[system]
    )


def test_rows_that_the_cascade_skipped_are_never_scored_as_pristine(simulated):
    fusion = {"cascade": "skip"}
    assert simulated.run("test", "cascade", fusion=fusion) == 0
    table, expected = get_predictions_file(simulated, "cascade"), simulated.read_metrics("cascade")
    assert run_table(simulated, "again", table, fusion=fusion) == 0
    assert_same_metrics(simulated.read_metrics("again")["fused"], expected["fused"])
    assert run_table(simulated, "again", table) == 1
    assert (
        simulated.read_metrics("again")["rows"]["errors"]
        == expected["rows"]["skipped_by_cascade"]
        > 0
    )


@pytest.mark.slow
def test_partly_marked_words_and_error_rows_are_kept(tiny, photos, tmp_path, run_test):
    photos["astronaut"].save(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("not a picture")
    text = "Unpronounceable hyperparameterization of Zbigniew's antidisestablishmentarianism " * 9
    record = {"text": text, "fake_cls": "text_attribute", "fake_text_pos": [0, 1, 5, 6]}
    records = [{"image": name, **record} for name in ("a.png", "b.png")]
    (data := tmp_path / "data.json").write_text(json.dumps(records))
    first = run_test(**tiny, val_file=data, max_words=30, name="first")
    assert len(first.rows[0]["hammer_tokens"]) > len(first.rows[0]["hammer_words"]) > 0
    assert (np.diff(first.rows[0]["hammer_tokens"]) > 1).any()
    table = first.directory / "predictions_data.jsonl"
    second = run_test(val_file=data, detector_table=table, name="second")
    assert second.status == 1 and second.rows[1]["error"] == first.rows[1]["error"]
    assert second.rows[0]["hammer_token_counts"] == first.rows[0]["hammer_token_counts"]
    assert_same_metrics(second.metrics["hammer"], first.metrics["hammer"])

    newer_fields = ("news_item", "tokenizer", "hammer_iou", "hammer_tokens")
    older = [{k: v for k, v in row.items() if k not in newer_fields} for row in first.rows]
    (table := tmp_path / "older.json").write_text(json.dumps(older))
    third = run_test(val_file=data, detector_table=table, max_words=30, name="third")
    assert third.rows[0]["hammer_words"] == first.rows[0]["hammer_words"]
    assert_same_metrics(third.metrics["hammer"], first.metrics["hammer"])


@pytest.mark.parametrize("key", ["detector_table", "sgs.tables.mine"])
@pytest.mark.parametrize("field", ["id", "image", "text", "image_sha256"])
def test_a_table_in_another_order_is_refused(simulated, tmp_path, capsys, field, key):
    assert simulated.run("test", "original") == 0
    frame = load_run(simulated.results / "original")[["row", "hammer_score", field]]
    frame = frame.rename(columns={"hammer_score": "score"})
    for rows, status in ((frame.row, 0), (frame.row[::-1].to_numpy(), 2)):
        frame.assign(row=rows).to_csv(path := tmp_path / "scores.csv")
        assert simulated.run("test", "order", "--check", f"{key}={path}") == status
    assert f"has the {field} " in capsys.readouterr().err


def test_other_spellings_of_an_identity_are_accepted(simulated, records, tmp_path):
    frame = pd.DataFrame(records).assign(score=0.5)
    frame["image"] = "D:\\data\\" + frame.image.str.replace("/", "\\")
    frame["text"] = frame.text.str.upper() + "."
    frame[["score", "image", "text"]].to_csv(tmp_path / "scores.csv", index_label="row")
    assert simulated.run("test", "order", "--check", f"detector_table={tmp_path}/scores.csv") == 0


def test_type_scores_give_a_network_s_mean_average_precision(simulated, tmp_path):
    assert simulated.run("test", "original") == 0
    frame = load_run(simulated.results / "original")
    names = ("face_swap", "face_attribute", "text_swap", "text_attribute")
    types = [dict(zip(names, logits, strict=True)) for logits in frame.hammer_type_logits]
    pd.DataFrame({"score": 0, "types": types}).to_csv(tmp_path / "types.csv", index_label="row")
    table = {"path": str(tmp_path / "types.csv"), "scale": "logit"}
    assert run_table(simulated, "types", table, sgs=False) == 0
    expected = simulated.read_metrics("original")["hammer"]["MAP"]
    assert simulated.read_metrics("types")["hammer"]["MAP"] == expected


@pytest.mark.parametrize("on", ["row", "text"])
def test_accents_may_be_composed_or_decomposed(on):
    record = Record(0, "caf\u00e9.jpg", "caf\u00e9.jpg", "A cafe\u0301")
    rows = [("line 2", {"row": 0, "image": "cafe\u0301.jpg", "text": "A caf\u00e9"})]
    assert join_rows(TableConfig(path="scores.csv", on=on), rows, [record]) == rows
