from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest, bootstrap, permutation_test
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from sgs.evaluation.metrics.curves import compute_precision_influence
from sgs.evaluation.metrics.paired import compare_systems, draw_resamples, resample_metrics
from sgs.evaluation.metrics.permutation import compute_sign_flip_p_value
from sgs.evaluation.metrics.row_metrics import RowMetrics
from sgs.evaluation.metrics.specs import HEADINGS, METRIC_SPECS
from sgs.evaluation.metrics.values import compute_metrics


def draw_row_metrics(random, rows):
    fake = random.random(rows) < 0.6
    scores = (fake + random.normal(size=rows)).round(1)  # With ties.
    scores[random.random(rows) < 0.1] = np.nan
    iou = np.where(random.random(rows) < 0.2, np.nan, random.random(rows)).astype(np.float32)
    return RowMetrics(
        fake=fake,
        scene=fake & (random.random(rows) < 0.3),
        types=fake[:, None] & (random.random((rows, 4)) < 0.4),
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
    row_metrics, groups = draw_row_metrics(np.random.default_rng(rows), rows), np.arange(rows) // 3
    for counts in draw_resamples(groups.max() + 1, 40, seed=0):
        assert (counts.sum(axis=0) == groups.max() + 1).all()
        (samples,) = resample_metrics([row_metrics], groups, [counts])
        for index, drawn in enumerate(counts.T):
            copied = row_metrics.select(np.arange(rows).repeat(drawn[groups].astype(int)))
            expected = compute_metrics(copied, HEADINGS)
            typed = copied.select(copied.is_typed)
            if expected["MAP"] is None:
                del expected["MAP"]
            else:  # scikit-learn also groups the tied copies of a row.
                pairs = zip(typed.types.T, typed.type_logits.T, strict=True)
                precisions = [average_precision_score(*pair) for pair in pairs if pair[0].any()]
                expected["MAP"] = 100 * np.mean(precisions)
            for key, value in expected.items():
                actual = samples[key][index]
                np.testing.assert_allclose(actual, np.float64(value), 1e-5, 1e-5, err_msg=key)


def test_the_interval_agrees_with_scipy_and_repeated_rows_do_not_narrow_it():
    random = np.random.default_rng(0)
    first = draw_row_metrics(random, 500)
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
    row_metrics = draw_row_metrics(np.random.default_rng(0), 20)
    result = compare_systems({"a": row_metrics, "b": row_metrics}, np.zeros(20, dtype=np.intp))[1]
    assert set(result.intervals.values()) == {None}


def test_p_values_are_mcnemar_s_and_follow_holm_s_rule():
    random = np.random.default_rng(1)
    first = draw_row_metrics(random, 600)
    second = replace(first, flags=first.flags | (random.random(600) < 0.1))
    result = compare_systems({"a": first, "b": second}, np.arange(600))[1]
    expected = binomtest(result.fixed, result.fixed + result.broken).pvalue
    assert result.raw_p_values["ACC_cls"] == pytest.approx(expected)
    changed = sorted(["ACC_cls", "scene_recall", "false_alarm_rate"], key=result.raw_p_values.get)
    scaled = [(3 - rank) * result.raw_p_values[key] for rank, key in enumerate(changed)]
    expected = np.maximum.accumulate(scaled).clip(max=1)
    assert [result.p_values[key] for key in changed] == pytest.approx(expected)
    assert result.p_values["AUC_cls"] == result.p_values["MAP"] == 1


def test_a_comparison_does_not_depend_on_the_other_systems():
    random = np.random.default_rng(1)
    first = draw_row_metrics(random, 300)
    second, third = (draw_other_outputs(random, first, np.arange(count)) for count in (40, 300))
    alone = compare_systems({"a": first, "b": second}, np.arange(300))[1]
    assert compare_systems({"a": first, "c": third, "b": second}, np.arange(300))[2] == alone


@pytest.mark.parametrize(("row_count", "fixed_count", "expected"), [(201, 1, 1), (1000, 4, 0.125)])
def test_a_few_fixed_rows_are_not_significant(row_count, fixed_count, expected):
    fake = np.arange(row_count) < fixed_count
    random = np.random.default_rng(0)
    scores = np.where(fake, 0, random.uniform(0.1, 0.4, row_count))
    first = replace(
        draw_row_metrics(random, row_count),
        fake=fake,
        scene=fake,
        scores=scores,
        flags=scores > 0.5,
    )
    second = replace(first, scores=scores + fake, flags=fake)
    result = compare_systems({"a": first, "b": second}, np.arange(row_count))[1]
    for key in ("AUC_cls", "ACC_cls", "scene_recall"):
        assert result.raw_p_values[key] == expected
        assert result.intervals[key][0] == 0
    assert min(p for p in result.p_values.values() if p is not None) > 0.05


@pytest.mark.parametrize("seed", range(5))
def test_the_sign_flip_test_agrees_with_scipy_s_enumeration(seed):
    changes = np.random.default_rng(seed).standard_t(2, 12) + 0.5
    expected = permutation_test([changes], np.sum, permutation_type="samples").pvalue
    assert compute_sign_flip_p_value(changes) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("count", [1, 5, 6, 17, 100, 1000, 100_000])
def test_equal_changes_give_the_binomial_p_value(count):
    for positive_count in {count, count // 2, min(int(count / 2 + count**0.5), count)}:
        changes = np.where(np.arange(count) < positive_count, 0.1, -0.1)
        expected = binomtest(positive_count, count).pvalue
        assert compute_sign_flip_p_value(changes) == pytest.approx(expected, abs=2e-10)


def test_the_auc_s_p_value_agrees_with_swapping_the_scores():
    random = np.random.default_rng(3)
    first = draw_row_metrics(random, 60)
    first = replace(first, scores=np.nan_to_num(first.scores))
    second = replace(first, scores=first.scores + (np.arange(60) < 8) * (2 * first.fake - 0.7))

    def compute_difference(*changed):
        both = [np.concatenate([scores, first.scores[8:]]) for scores in changed]
        return roc_auc_score(first.fake, both[1]) - roc_auc_score(first.fake, both[0])

    samples = first.scores[:8], second.scores[:8]
    expected = permutation_test(samples, compute_difference, permutation_type="samples").pvalue
    result = compare_systems({"a": first, "b": second}, np.arange(60), resamples=100)[1]
    assert result.raw_p_values["AUC_cls"] == pytest.approx(expected, abs=0.01)


def test_the_precision_s_influence_is_its_derivative():
    random = np.random.default_rng(0)
    positive = random.random(40) < 0.4
    logits = random.normal(positive).round(1)
    value = average_precision_score(positive, logits)
    weights = 1 + 1e-6 * np.eye(40)
    weighted = (average_precision_score(positive, logits, sample_weight=w) for w in weights)
    derivatives = (np.array(list(weighted)) - value) / 1e-6 + positive * value / positive.sum()
    assert compute_precision_influence(logits, positive) == pytest.approx(derivatives, abs=1e-6)


def draw_other_outputs(random, row_metrics, rows, skill=1):
    """Replace the outputs of `rows` by new ones, whose distribution depends only on `skill`."""
    old, count = row_metrics.select(rows), len(rows)
    scores = random.normal(skill * old.fake).round(1)
    iou = np.where(np.isnan(old.iou), np.nan, random.beta(skill, 1, count)).astype(np.float32)
    edited, others = old.pieces[:, 2:].sum(axis=1), old.pieces[:, :2].sum(axis=1)
    hits, false_marks = random.binomial(edited, 0.3 * skill), random.binomial(others, 0.2 / skill)
    pieces = np.column_stack([others - false_marks, false_marks, edited - hits, hits])
    logits = random.normal(skill * old.types - 0.5).astype(np.float32)
    outputs = {"scores": scores, "flags": scores > 0.5, "iou": iou, "type_logits": logits}
    return row_metrics.replace_rows(rows, replace(old, **outputs, pieces=pieces))


def list_p_values(random, changed_count, skill=1, rescale=lambda scores: scores):
    """Compare two systems on 1,000 news items of two identical rows each."""
    rows = np.arange(1000)
    first = draw_other_outputs(random, draw_row_metrics(random, 1000), rows)
    second = draw_other_outputs(random, first, rows[:changed_count], skill)
    second, groups = replace(second, scores=rescale(second.scores)), rows.repeat(2)
    pair = first.select(groups), second.select(groups)
    changes = (METRIC_SPECS[key].statistic.compute_changes(*pair, groups) for key in HEADINGS)
    return np.array(list(map(compute_sign_flip_p_value, changes)))


def test_at_most_five_percent_of_null_comparisons_are_significant():
    random, rates = np.random.default_rng(0), []
    for changed_count in (1, 3, 6, 10, 30, 100, 1000):
        rescale = np.exp if changed_count == 1000 else np.copy  # Another scale is no difference.
        p_values = np.array([list_p_values(random, changed_count, 1, rescale) for _ in range(40)])
        rates.append((p_values < 0.05).mean(axis=0))
    assert np.mean(rates, axis=0).max() <= 0.05  # For each metric.
    assert np.mean(rates, axis=1).max() <= 0.05 + 0.02  # For each count, with its sampling error.


def test_a_better_system_is_significant_in_every_metric_that_it_improves():
    p_values = list_p_values(np.random.default_rng(0), 1000, skill=2, rescale=np.exp)
    assert [key for key, p in zip(HEADINGS, p_values, strict=True) if p > 1e-3] == [
        "false_alarm_rate"
    ]


def test_matched_recall_is_the_roc_curve_at_the_baseline_s_false_alarms():
    first = draw_row_metrics(np.random.default_rng(2), 300)
    second = replace(first, scores=np.random.default_rng(3).normal(first.fake).round(1))
    baseline, result = compare_systems({"a": first, "b": second}, np.arange(300))
    alarms, recall, _ = roc_curve(second.fake, second.scores)
    expected = np.interp(baseline.metrics["false_alarm_rate"], 100 * alarms, 100 * recall)
    assert result.metrics["matched_recall"] == pytest.approx(expected)
