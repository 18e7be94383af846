"""The groups and rates against the formulas of the original."""

import math

import pytest
import torch

from hammer.config import HammerConfig
from hammer.keys import get_original_key
from hammer.model import Hammer
from hammer.objective import Objective, ObjectiveConfig
from sgs.base.errors import InputError
from sgs.config import load_config
from sgs.training.config import OptimizerConfig, ScheduleConfig, TrainConfig
from sgs.training.optimization import Schedule, build_optimizer

TINY = HammerConfig(32, 16, 1, 16, 2, 32, 1, 1, vocab_size=50)
PUBLISHED = load_config(TrainConfig, "train")


@pytest.fixture
def objective():
    return Objective(Hammer(TINY), ObjectiveConfig(embed_dim=4, queue_size=8))


def compute_learning_rates(objective, config, epoch, step):
    optimizer = build_optimizer(objective, PUBLISHED.optimizer, config.sched)
    Schedule(optimizer, config, 2000).set_learning_rates(epoch, step)
    return [group["lr"] for group in optimizer.param_groups]


def test_image_parameters_have_their_own_rate_and_all_parameters_decay(objective):
    image, rest = build_optimizer(objective, PUBLISHED.optimizer, "cosine").param_groups
    image_parameter_ids = set(map(id, image["params"]))
    assert {
        get_original_key(name, TINY)[0].partition(".")[0]
        for name, parameter in objective.model.named_parameters()
        if id(parameter) in image_parameter_ids
    } == {
        *("visual_encoder", "bbox_head", "aggregator", "cls_token_local", "it_cross_attn"),
        *("norm_layer_aggr", "norm_layer_it_cross_atten"),
    }
    trained = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    assert len(image["params"]) + len(rest["params"]) == len(trained)
    assert [(g["lr"], g["weight_decay"]) for g in (image, rest)] == [(1e-4, 0.02), (2e-5, 0.02)]


def test_with_one_rate_vectors_do_not_decay(objective):
    optimizer = build_optimizer(objective, OptimizerConfig(), "cosine")
    vectors, matrices = optimizer.param_groups
    assert isinstance(optimizer, torch.optim.AdamW)
    assert (vectors["weight_decay"], matrices["weight_decay"]) == (0, 0.02)
    assert all(parameter.ndim > 1 for parameter in matrices["params"])


@pytest.mark.parametrize(("step", "blocks"), [(0, 0), (100, 0), (101, 1), (812, 8), (1999, 10)])
def test_warm_up_counts_blocks_of_100_steps(objective, step, blocks):
    expected = [1e-6 + blocks / 10 * (base - 1e-6) for base in (1e-4, 2e-5)]
    assert compute_learning_rates(objective, PUBLISHED.schedular, 0, step) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("epoch", [1, 9, 10, 49])
def test_later_epochs_follow_the_cosine(objective, epoch):
    fraction = (1 + math.cos(math.pi * epoch / 50)) / 2
    expected = [1e-6 + fraction * (base - 1e-6) for base in (1e-4, 2e-5)]
    assert compute_learning_rates(objective, PUBLISHED.schedular, epoch, 7) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("epoch", "step", "rate"), [(0, 0, 0), (2, 1000, 5e-6), (10, 0, 2e-5), (30, 0, 1.05e-5)]
)
def test_cosine_in_step_gives_all_groups_one_rate(objective, epoch, step, rate):
    config = ScheduleConfig(sched="cosine_in_step")
    assert compute_learning_rates(objective, config, epoch, step) == pytest.approx([rate, rate])


def test_an_unknown_optimizer_suggests_one(objective):
    with pytest.raises(InputError, match="'adamw'"):
        build_optimizer(objective, OptimizerConfig(opt="adamww"), "cosine")


def test_the_originals_world_size_sets_the_size_of_a_step():
    assert TrainConfig().scale_to_world_size(8).training.global_batch_size == 256
    assert PUBLISHED.scale_to_world_size(2).training.global_batch_size == 256
