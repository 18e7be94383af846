"""The forms that need fewer operations compute the same outputs as the direct ones."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from hammer.captions import Caption
from hammer.config import HammerConfig
from hammer.layers import Attention
from hammer.model import Hammer
from sgs.detectors.networks import run_network

CONFIG = HammerConfig(
    image_res=32, image_layers=1, width=64, heads=4, mlp_width=64, fusion_layers=1, vocab_size=16
)


def count_flops(function, *inputs):
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        function(*inputs)
    return counter.get_total_flops()


@pytest.mark.parametrize(("length", "context_length"), [(1, 256), (5, 257), (19, 257), (60, 9)])
@torch.no_grad()
def test_cross_attention_equals_multihead_attention(length, context_length, device):
    torch.manual_seed(length)
    attention = Attention(CONFIG).eval()
    reference = nn.MultiheadAttention(CONFIG.width, CONFIG.heads, batch_first=True)
    projections = attention.query, attention.key, attention.value
    reference.in_proj_weight.copy_(torch.cat([linear.weight for linear in projections]))
    reference.in_proj_bias.copy_(torch.cat([linear.bias for linear in projections]))
    reference.out_proj.load_state_dict(attention.out.state_dict())
    x, context = (4 * torch.randn(3, n, CONFIG.width) for n in (length, context_length))
    actual = attention.to(device)(x.to(device), context.to(device))
    torch.testing.assert_close(actual.cpu(), reference(x, context, context)[0], atol=2e-5, rtol=0)


@pytest.mark.parametrize(("length", "max_ratio"), [(1, 0.05), (21, 0.45), (54, 1), (127, 1)])
@torch.no_grad()
def test_full_size_cross_attention_selects_the_cheaper_form(length, max_ratio):
    attention = Attention(HammerConfig()).requires_grad_(False)
    inputs = torch.randn(1, length, 768), torch.randn(1, 257, 768)
    direct_flops = count_flops(attention.train(), *inputs)
    assert count_flops(attention.eval(), *inputs) <= max_ratio * direct_flops


@torch.no_grad()
def test_a_repeated_caption_is_encoded_once():
    torch.manual_seed(0)
    model, image_index = Hammer(CONFIG).eval(), [0, 1, 0, 1, 1]
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    captions = [
        Caption(np.int32(ids), *[np.arange(len(ids) - 1)] * 2, cut=False)
        for ids in ([1, 5, 6], [1, 5], [1, 5, 7], [1, 5, 6], [1, 5, 0])
    ]
    row_counts = []
    model.text_encoder.register_forward_pre_hook(lambda _, args: row_counts.append(len(args[0])))
    outputs = list(run_network(model, pixels, image_index, captions))
    assert row_counts == [4]
    for output, index, caption in zip(outputs, image_index, captions, strict=True):
        (expected,) = run_network(model, pixels[[index]], [0], [caption])
        torch.testing.assert_close(vars(output), vars(expected))
