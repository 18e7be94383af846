"""Fit a scene head from the arguments of `sgs fit_head`."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from sgs.base.errors import InputError
from sgs.base.files import hash_file
from sgs.base.text import escape_controls
from sgs.config.head import HeadConfig
from sgs.data.coco import read_coco
from sgs.runtime.device import Runtime
from sgs.scoring.head.format5 import Format5
from sgs.scoring.head.regions import RegionEncoder
from sgs.scoring.head.weights import HeadWeights
from sgs.scoring.head_file import read_head_info
from sgs.training.head import masks
from sgs.training.head.dataset import FittingData, read_backdrops, reserve_news
from sgs.training.head.encoders import CachedBackbone, CachedPatchEncoder
from sgs.training.head.features import add_news_composites, encode_inputs
from sgs.training.head.fit import fit_cues
from sgs.training.head.views import plan_outlined_views

WEIGHTS_FILE, CALIBRATION_FILE = "scene-head.safetensors", "calibration.json"


@torch.no_grad()
def run_fit_head(args: argparse.Namespace, rate: float) -> int:
    if args.seed < 0 or args.limit < 1:
        raise InputError("--seed cannot be negative, and --limit must be at least 1.")
    for name in (WEIGHTS_FILE, CALIBRATION_FILE):
        if (args.out_dir / name).exists() and not args.overwrite:
            raise InputError(f"{args.out_dir / name} exists already; --overwrite replaces it.")
    data = _read_data(args)
    data.check_sufficiency(rate)
    outlined_views = plan_outlined_views(data.outlined, args.seed)

    shipped = read_head_info(HeadConfig().weights_file)
    model, patch_model = args.model or shipped.model, args.patch_model or shipped.patch_model
    runtime = Format5().select_runtime(Runtime.select(args.device))
    cache_directory = args.cache_dir or args.out_dir / "cache"
    backbone = CachedBackbone(model, runtime, cache_directory)
    patch_encoder = CachedPatchEncoder(patch_model, runtime, cache_directory)
    mask_views = [view for view in outlined_views if not masks.is_held_out(view.source.photo)]
    image_size = backbone.dimensions.image_size
    mask_decoder = masks.fit_mask_decoder(
        masks.encode_examples(patch_encoder, runtime, mask_views, image_size, args.seed),
        runtime.device,
        args.seed,
    )
    encoder = RegionEncoder(backbone, patch_encoder, mask_decoder)
    views = encode_inputs(encoder, data, outlined_views, args.seed)
    fitted = fit_cues(backbone, add_news_composites(encoder, views, args.seed), rate, args.seed)

    path = args.out_dir / WEIGHTS_FILE
    weights = HeadWeights(mask_decoder, fitted.model)
    weights.save(path, _get_model_name(model), _get_model_name(patch_model))
    replace(fitted.calibration, head=hash_file(path)).save(args.out_dir / CALIBRATION_FILE)
    print("Flagged, by cross-validation on the data given:")
    for name, value in fitted.flag_rates.items():
        print(f"{value:>8.1%}  {name}")
    print(escape_controls(f"Wrote {WEIGHTS_FILE} and {CALIBRATION_FILE} to {args.out_dir}."))
    return 0


def _get_model_name(model: str) -> str:
    """Return the backbone's hub name, or its absolute path if it is a directory."""
    return str(Path(model).absolute()) if Path(model).is_dir() else model


def _read_data(args: argparse.Namespace) -> FittingData:
    photos = read_coco(args.coco, args.img_root, args.captions)[: args.limit]
    news, generated = (
        [read_coco(path)[: args.limit] for path in paths] for paths in (args.news, args.generated)
    )
    if not news:
        photos, reserved = reserve_news(photos)
        news = [reserved]
    backdrops = read_backdrops(args.backdrops) if args.backdrops else []
    return FittingData(photos, news, backdrops, generated)
