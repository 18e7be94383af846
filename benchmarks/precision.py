"""How closely `precision=fast` follows `exact`, on trained weights.

First the decisions and AUC of a config on labelled data; the scene head, which is otherwise in int8
under both, is kept in floating point for `exact`. Then the features of public ViT-B and BERT
weights in HAMMER's encoders: they have the outliers that random weights lack.
"""

import argparse
from unittest.mock import patch

import numpy as np
import torch
from torch.nn import functional as F

from hammer.captions import pad_captions
from hammer.config import HammerConfig
from hammer.encoders import TextEncoder
from hammer.images import normalize_pixels, resize_image
from hammer.pretrained import load_bert, load_vit
from hammer.vit import VisionTransformer
from sgs.config import EvalConfig, ModelConfig, load_config
from sgs.data.images import decode_record_image
from sgs.detectors.base import TokenizerSpec
from sgs.detectors.hammer.small import open_public_weights
from sgs.evaluation.inference.items import create_items
from sgs.evaluation.metrics.values import compute_auc
from sgs.evaluation.results.evaluation import Evaluation, evaluate_config
from sgs.runtime.device import Runtime

FEATURE_ROWS = 16


def compare_decisions(exact: Evaluation, fast: Evaluation) -> None:
    for system, first in exact.row_metrics.items():
        second = fast.row_metrics[system]
        areas = (
            f"{compute_auc(row_metrics.scores, row_metrics.fake):.2f}"
            for row_metrics in (first, second)
        )
        same = np.mean(first.flags == second.flags)
        print(f"{system:<8}{same:.1%} of {len(first.flags)} decisions agree; AUC", *areas)


@torch.no_grad()
def compare_features(evaluation: Evaluation) -> None:
    config, runtime = HammerConfig(), Runtime.select("cpu", "fast")
    records = evaluation.records[:: max(1, len(evaluation.records) // FEATURE_ROWS)][:FEATURE_ROWS]
    items = create_items(records, TokenizerSpec.from_config(ModelConfig()).build_tokenizer())
    vit, bert = VisionTransformer(config).eval(), TextEncoder(config).eval()
    with open_public_weights("google/vit-base-patch16-224", "a ViT-B/16") as weights:
        load_vit(vit, weights, config)
    with open_public_weights("google-bert/bert-base-uncased", "BERT") as weights:
        load_bert(bert, "text_encoder", weights, config)
    pixels = np.stack(
        [resize_image(decode_record_image(item.record).image, config.image_res) for item in items]
    )
    ids, mask = map(torch.from_numpy, pad_captions([item.caption for item in items]))
    for name, encoder, inputs, kept in (
        ("ViT-B", vit, [normalize_pixels(torch.from_numpy(pixels))], ...),
        ("BERT", bert, [ids, mask], mask),
    ):
        expected = encoder(*inputs)
        cosines = F.cosine_similarity(runtime.optimize(encoder)(*inputs), expected, dim=-1)[kept]
        lowest = cosines.quantile(0.01)
        print(
            f"{name:<8}token cosine, {runtime.reduced}: mean {cosines.mean():.4f}, 1% {lowest:.4f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="test")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    args = parser.parse_args()
    with patch("sgs.scoring.head.format5.Format5.precision", None):
        exact, fast = (
            evaluate_config(load_config(EvalConfig, args.config, args.overrides, precision=p))
            for p in ("exact", "fast")
        )
    compare_decisions(exact, fast)
    compare_features(exact)


if __name__ == "__main__":
    main()
