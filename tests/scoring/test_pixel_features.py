"""ResNet-18's first stages, against timm's own."""

import pytest
import timm
import torch
from safetensors.torch import save_file

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.scoring.head.images import scale_pixels, stack_images
from sgs.scoring.head.pixel_features import MODEL, PixelFeatures


@torch.no_grad()
def test_the_folded_stages_agree_with_timm(photos):
    reference = timm.create_model(f"hf-hub:{MODEL}", pretrained=True).eval()
    mean, std = (torch.tensor(reference.pretrained_cfg[k])[:, None, None] for k in ("mean", "std"))
    images = scale_pixels(stack_images([photos["astronaut"]], 224))
    expected = reference.forward_intermediates(
        (images / 2 + 0.5 - mean) / std, indices=[1, 2], intermediates_only=True
    )
    actual = PixelFeatures.load_pretrained(hub.resolve_model_file(MODEL, "model.safetensors"))(
        images
    )
    torch.testing.assert_close(list(actual), expected, atol=1e-3, rtol=0)


def test_other_weights_are_refused(tmp_path):
    save_file({"x": torch.zeros(1)}, tmp_path / "other")
    with pytest.raises(InputError, match="not the weights of"):
        PixelFeatures.load_pretrained(tmp_path / "other")
