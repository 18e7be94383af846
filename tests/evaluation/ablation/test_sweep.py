from dataclasses import replace

import numpy as np
import pytest

from sgs.base.errors import InputError
from sgs.config import parse_config
from sgs.evaluation.ablation import tuning
from sgs.evaluation.ablation.choice import Ranking, assign_folds
from sgs.evaluation.ablation.config import Ablation, AblationConfig
from sgs.evaluation.ablation.grid import Grid, export_setting
from sgs.evaluation.ablation.study import Study
from sgs.evaluation.ablation.sweep import Sweep
from sgs.evaluation.ablation.tuning import Tuner
from sgs.evaluation.inference.items import assign_item_groups
from sgs.evaluation.metrics.values import compute_metrics
from sgs.evaluation.results.column_metrics import read_row_metrics
from sgs.evaluation.results.evaluation import check_inputs, infer_records
from sgs.evaluation.results.predictions import build_columns
from sgs.fusion.rule import FusionRule

HEAD_CUES = {"fg_text": "caption", "bg_text": "caption", "fg_bg": "picture", "backdrop": "picture"}
EVERY_KEY = {
    "weights": {"fg_text": [0, 2], "fg_bg": [0, 1]},
    "false_alarm_rate": [0.01, 0.3],
    "cascade": ["flag", "skip"],
    "binary_weight": [0.5, 3],
    "box_margin": [0, 1],
    "token_weight": [0, 2],
}


class EveryRowRule(FusionRule):
    """Changes unflagged rows, and marks pieces that are not in conflict."""

    def fuse_binary_logits(self, inputs):
        return inputs.base.binary_logits + np.outer(
            inputs.scene.cues["fg_bg"] > 0, np.float32([0, 3])
        )

    def fuse_token_logits(self, inputs):
        return inputs.base.token_logits + np.float32([0, 4])


def build_tuner(config, inference):
    sweep = Sweep(inference.outputs, inference.labels)
    return Tuner(config, "HAMMER", sweep, assign_item_groups(inference.items), None)


def build_grid(simulated, grid, **keys):
    config = parse_config(AblationConfig, {**simulated.keys, **keys, "ablation": {"grid": grid}})
    return config, Grid.build(config, HEAD_CUES, "HAMMER")


@pytest.mark.parametrize(
    ("keys", "grid", "system"),
    [
        ({}, EVERY_KEY, "fused"),
        ({"hammer": False}, EVERY_KEY, "scene"),
        ({}, {"rule": ["sum", "max", "product"], "cascade": ["flag", "skip"]}, "fused"),
        (
            {},
            {"rule": "sum", "targets": [["box"], ["binary", "tokens"]], "binary_weight": [0, 0.1]},
            "fused",
        ),
        ({"fusion": {"rule": f"{__file__}:EveryRowRule"}}, {"weights": {"fg_bg": [0, 1]}}, "fused"),
        ({"fusion": {"raw_cues": True}}, {"weights": [0, 1], "threshold": [-9, 0.5]}, "fused"),
    ],
)
@pytest.mark.slow
def test_the_sweep_evaluates_every_row_as_the_test_loop_does(simulated, keys, grid, system):
    config, grid = build_grid(simulated, grid, **keys)
    inference = infer_records(*check_inputs(config), simulated.results)
    items = [
        replace(item, record=replace(item.record, word_positions=None))
        if item.row % 7 == 0
        else item
        for item in inference.items
    ]
    inference = replace(inference, items=items)
    known = np.random.default_rng(0).random(400) < 0.9
    optimized = Sweep(inference.outputs, replace(inference.labels, known=known))
    records = [item.record for item in items]
    for setting in grid.settings:
        expected = read_row_metrics(build_columns(inference, setting), records)[system].select(
            known
        )
        actual = optimized.evaluate_setting(setting)
        for name, array in actual.arrays.items():
            if name != "type_logits" or system == "fused":
                np.testing.assert_array_equal(array, getattr(expected, name), err_msg=name)
        assert actual.provided == expected.provided


def test_threads_keep_the_settings_in_order(simulated, monkeypatch):
    config, grid = build_grid(simulated, EVERY_KEY)
    inference = infer_records(*check_inputs(config), simulated.results)
    tuner = build_tuner(config, inference)
    expected = tuner.measure_settings(grid.settings[:20], "")
    monkeypatch.setattr(tuning, "THREADED_ROWS", 0)
    assert tuner.measure_settings(grid.settings[:20], "") == expected


@pytest.mark.slow
def test_each_fold_is_evaluated_with_the_setting_chosen_without_it(simulated):
    config, grid = build_grid(simulated, {"weights": [0, 1], "false_alarm_rate": [0.02, 0.1]})
    inference = infer_records(*check_inputs(config), simulated.results)
    outputs, labels = inference.outputs, inference.labels
    groups = assign_item_groups(inference.items)
    study = Study.run(grid, build_tuner(config, inference))
    folds, accuracy = assign_folds(groups, config.ablation), 0
    for fold in range(5):
        held_out, others = (
            Sweep(outputs, replace(labels, known=rows)) for rows in (folds == fold, folds != fold)
        )
        metrics = [compute_metrics(others.evaluate_setting(setting)) for setting in grid.settings]
        choice = Ranking.build(metrics, config.ablation).find_best()
        assert study.fold_choices[fold] is grid.settings[choice]
        accuracy += (
            compute_metrics(held_out.evaluate_setting(grid.settings[choice]))["ACC_cls"]
            * (folds == fold).mean()
        )
    assert len(set(map(id, study.fold_choices))) > 1
    assert study.headline.name == "Cross-validated"
    assert study.headline.metrics["ACC_cls"] == pytest.approx(accuracy)


def test_folds_keep_a_news_item_together():
    groups = np.random.default_rng(0).permutation(np.arange(300) // 3)
    folds = assign_folds(groups, Ablation())
    assert len(set(zip(groups, folds, strict=True))) == 100
    assert np.bincount(folds).tolist() == [60] * 5


@pytest.mark.parametrize(
    ("keys", "best"),
    [
        ({"max_added_false_alarms": 0}, 0),
        ({"max_added_false_alarms": 0.03}, 2),  # Exactly at the cap, though floats say otherwise.
        ({"max_added_false_alarms": 0.05}, 2),  # A tie goes to fewer false alarms.
        ({"max_added_false_alarms": 0.5}, 3),
        ({"max_added_false_alarms": 0.5, "max_false_alarms": 0.2}, 2),
        ({"max_false_alarms": 0.01}, 0),
        ({"objective": "EER_cls"}, 1),
        ({"objective": ["ACC_cls", "F1_tok"]}, 2),
    ],
)
def test_the_choice_obeys_the_cap(keys, best):
    names = ("ACC_cls", "false_alarm_rate", "EER_cls", "F1_tok")
    rows = [(70, 10.1, 9, None), (80, 15, 5, None), (80, 13.1 + 1e-12, 8, None), (99, 40, 1, None)]
    metrics = [dict(zip(names, row, strict=True)) for row in rows]
    assert Ranking.build(metrics, Ablation(**{"objective": "ACC_cls", **keys})).find_best() == best


def test_the_references_are_always_tried(simulated):
    _, grid = build_grid(simulated, {"token_weight": [0, 1]}, fusion={"weights": {"fg_bg": 3}})
    weights = {
        name: rule.get_weights() for name, rule in zip(grid.names, grid.settings, strict=False)
    }
    assert len(grid.settings) == 12
    assert weights["HAMMER alone"] == {}
    assert weights["Only fg_bg"] == {"fg_bg": 3}
    assert weights["Without backdrop"] == {"fg_text": 1, "bg_text": 1, "fg_bg": 3}
    assert [export_setting(rule)["token_weight"] for rule in grid.settings[-2:]] == [0, 1]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"weights": list(range(100))}, "100,000,000 settings; the limit is 20,000"),
        ({"weights": {"fg_gb": [1]}}, "Did you mean 'fg_bg'"),
        ({"token_wieght": [1]}, "Did you mean 'token_weight'"),
        ({"weights": [-1]}, "greater than or equal to 0"),
        ({"cascade": []}, "cascade has no values"),
        ({"threshold": [1], "false_alarm_rate": [0.1]}, "threshold replaces"),
    ],
)
def test_a_bad_grid_is_refused_with_the_cause(simulated, grid, message):
    with pytest.raises(InputError, match=message):
        build_grid(simulated, grid)


def test_a_fitted_rule_never_sees_the_labels_of_the_fold_that_it_is_evaluated_on(simulated):
    config, grid = build_grid(simulated, {"rule": "logistic"})
    inference = infer_records(*check_inputs(config), simulated.results)
    tuner = build_tuner(config, inference)
    fold, fake = tuner.fold_rows[0], inference.labels.fake.copy()
    fake[fold] = ~fake[fold]
    flipped = Sweep(inference.outputs, replace(inference.labels, fake=fake))
    other = Tuner(config, "HAMMER", flipped, tuner.groups, None)
    is_equal = (
        tuner.evaluate_setting(grid.settings[-1]).scores
        == other.evaluate_setting(grid.settings[-1]).scores
    )
    assert is_equal[fold].all() and is_equal.mean() < 0.5
