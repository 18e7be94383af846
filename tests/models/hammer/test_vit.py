import subprocess
import sys

import pytest
import torch
from timm.models import vision_transformer

from hammer.config import HammerConfig
from hammer.vit import VisionTransformer


def test_it_has_timms_outputs_and_parameter_order():
    """A training checkpoint stores the optimizer's state by parameter index."""
    torch.manual_seed(0)
    expected = vision_transformer.VisionTransformer(
        img_size=48, embed_dim=32, depth=2, num_heads=2, num_classes=0, global_pool=""
    )
    for parameter in expected.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    actual = VisionTransformer(HammerConfig(image_res=48, width=32, image_layers=2, heads=2))
    assert list(dict(actual.named_parameters())) == list(dict(expected.named_parameters()))
    actual.load_state_dict(expected.state_dict())
    pixels = torch.randn(2, 3, 48, 48)
    torch.testing.assert_close(actual(pixels), expected(pixels))


@pytest.mark.slow
def test_loading_hammer_imports_neither_timm_nor_the_compiler(tiny):
    keys = {key: value for key, value in tiny.items() if key != "checkpoint"}
    script = (
        "import sys, sgs, PIL.Image\n"
        f"detector = sgs.Detector.load({tiny['checkpoint']!r}, 'hammer', **{keys!r})\n"
        "detector.predict(PIL.Image.new('RGB', (8, 8)), 'A caption')\n"
        "print(sorted({'timm', 'sympy', 'torch._dynamo'} & sys.modules.keys()))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "[]\n", result.stderr
