from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import bootstrap, ttest_1samp
from sklearn.metrics import average_precision_score, roc_curve

from sgs.evaluation.metrics.grades import Grades
from sgs.evaluation.metrics.paired import COMPARED, compare_systems, resample_metrics
from sgs.evaluation.metrics.resampling import draw_counts
from sgs.evaluation.metrics.values import compute_metrics


def draw_grades(random, rows):
    fake = random.random(rows) < 0.6
    scores = (fake + random.normal(size=rows)).round(1)  # With ties.
    scores[random.random(rows) < 0.1] = np.nan
    iou = np.where(random.random(rows) < 0.2, np.nan, random.random(rows)).astype(np.float32)
    return Grades(
        fake=fake,
        scene=fake & (random.random(rows) < 0.3),
        types=random.random((rows, 4)) < 0.3,
        scores=scores,
        flags=scores > 0.5,
        type_logits=random.normal(size=(rows, 4)).astype(np.float32),
        iou=iou,
        box_expected=~np.isnan(iou),
        box_given=fake,
        pieces=random.poisson(0.3, (rows, 4)),
    )


@pytest.mark.parametrize("rows", [1, 4, 9, 200])
def test_weighted_metrics_equal_those_of_the_copied_rows(rows):
    grades, groups = draw_grades(np.random.default_rng(rows), rows), np.arange(rows) // 3
    for counts in draw_counts(groups.max() + 1, 40, seed=0):
        assert (counts.sum(axis=0) == groups.max() + 1).all()
        (samples,) = resample_metrics([grades], groups, [counts])
        for index, drawn in enumerate(counts.T):
            copied = grades.select(np.arange(rows).repeat(drawn[groups].astype(int)))
            expected = compute_metrics(copied)
            if expected["MAP"] is not None:  # scikit-learn also groups the tied copies of a row.
                typed = copied.select(copied.is_typed)
                expected["MAP"] = 100 * average_precision_score(typed.types, typed.type_logits)
            for key in set(COMPARED) - {"matched_recall"}:
                if not (key == "OF1" and expected[key] is None):
                    np.testing.assert_allclose(
                        samples[key][index], np.float64(expected[key]), 1e-5, 1e-9, err_msg=key
                    )


def test_the_interval_agrees_with_scipy_and_repeated_rows_do_not_narrow_it():
    random = np.random.default_rng(0)
    first = draw_grades(random, 500)
    second = replace(first, flags=first.flags | (random.random(500) < 0.3))
    result = compare_systems({"a": first, "b": second}, np.arange(500), resamples=4000)[1]
    change = 100.0 * (second.flags == first.fake) - 100.0 * (first.flags == first.fake)
    expected = bootstrap([change], np.mean, method="percentile", random_state=random)
    assert result.intervals["ACC_cls"] == pytest.approx(expected.confidence_interval, abs=0.25)
    assert (result.fixed, result.broken) == ((change > 0).sum(), (change < 0).sum())

    rows = np.arange(500).repeat(4)
    repeated = compare_systems(
        {"a": first.select(rows), "b": second.select(rows)}, rows, resamples=4000
    )
    assert repeated[1].intervals["ACC_cls"] == pytest.approx(result.intervals["ACC_cls"])


def test_one_news_item_gives_no_interval():
    grades = draw_grades(np.random.default_rng(0), 20)
    result = compare_systems({"a": grades, "b": grades}, np.zeros(20, dtype=np.intp))[1]
    assert set(result.intervals.values()) == {None}


def test_p_values_agree_with_the_t_test_and_follow_holm_s_rule():
    random = np.random.default_rng(1)
    first = draw_grades(random, 600)
    second = replace(first, flags=first.flags | (random.random(600) < 0.1))
    result = compare_systems({"a": first, "b": second}, np.arange(600), resamples=4000)[1]
    change = 1.0 * (second.flags == first.fake) - (first.flags == first.fake)
    assert result.raw_p_values["ACC_cls"] == pytest.approx(ttest_1samp(change, 0).pvalue, abs=0.02)
    changed = sorted(["ACC_cls", "scene_recall", "false_alarm_rate"], key=result.raw_p_values.get)
    scaled = [(3 - rank) * result.raw_p_values[key] for rank, key in enumerate(changed)]
    expected = np.maximum.accumulate(scaled).clip(max=1)
    assert [result.p_values[key] for key in changed] == pytest.approx(expected)
    assert result.p_values["AUC_cls"] == result.p_values["MAP"] == 1


def test_matched_recall_is_the_roc_curve_at_the_baseline_s_false_alarms():
    first = draw_grades(np.random.default_rng(2), 300)
    second = replace(first, scores=np.random.default_rng(3).normal(first.fake).round(1))
    baseline, result = compare_systems({"a": first, "b": second}, np.arange(300))
    alarms, recall, _ = roc_curve(second.fake, second.scores)
    expected = np.interp(baseline.metrics["false_alarm_rate"], 100 * alarms, 100 * recall)
    assert result.metrics["matched_recall"] == pytest.approx(expected)
