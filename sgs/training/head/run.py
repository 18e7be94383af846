"""Fit a scene head from the arguments of `sgs fit_head`."""

import argparse
from pathlib import Path

from sgs.base import hub
from sgs.base.errors import InputError
from sgs.base.files import read_text
from sgs.base.text import escape_controls
from sgs.config.head import HeadConfig
from sgs.data.coco import read_coco
from sgs.runtime.device import Runtime
from sgs.scoring import backbones
from sgs.scoring.head import pixel_features
from sgs.scoring.head.format4 import Format4
from sgs.scoring.head.weights import HeadWeights
from sgs.scoring.head_file import read_head_info
from sgs.training.head.cache import TensorCache
from sgs.training.head.dataset import FittingData, read_backdrops, reserve_news
from sgs.training.head.features import FeatureStore
from sgs.training.head.fit import CALIBRATION_FILE, WEIGHTS_FILE, fit_news_cues
from sgs.training.head.regions import fit_region_cues


def run_fit_head(args: argparse.Namespace, rate: float) -> int:
    if args.seed < 0 or min(args.limit, args.per_source) < 1:
        raise InputError("--seed cannot be negative; --limit and --per_source must be at least 1.")
    if args.base and (not args.news or args.authentic or args.sentences):
        raise InputError("--base needs --news, and uses neither --authentic nor --sentences.")
    for name in (WEIGHTS_FILE, CALIBRATION_FILE):
        if (args.out_dir / name).exists() and not args.overwrite:
            raise InputError(f"{args.out_dir / name} exists already; --overwrite replaces it.")
    data = _read_data(args)
    data.validate(rate, has_base=args.base is not None)

    base = args.base and _load_base_weights(args.base, args.model)
    model = args.model or read_head_info(args.base or HeadConfig().weights_file).model
    runtime = Format4().select_runtime(Runtime.select(args.device))
    backbone = backbones.load_backbone(model, runtime)
    cache = TensorCache(args.cache_dir or args.out_dir / "cache", hub.get_revision(model))
    store = FeatureStore(backbone, cache, args.seed)
    if base:
        base.check_backbone(backbone)
    else:
        resnet = hub.resolve_model_file(args.resnet or pixel_features.MODEL, "model.safetensors")
        mask_head = store.fit_mask_head(resnet, data.photos)
        base = HeadWeights(
            _get_model_name(model), mask_head, fit_region_cues(store, mask_head, data)
        )
    fitted = fit_news_cues(store, base, data, rate)
    fitted.save(args.out_dir)
    print("Flagged, by cross-validation on the data given:")
    for name, value in fitted.flag_rates.items():
        print(f"{value:>8.1%}  {name}")
    print(escape_controls(f"Wrote {WEIGHTS_FILE} and {CALIBRATION_FILE} to {args.out_dir}."))
    return 0


def _load_base_weights(path: Path, model: str | None) -> HeadWeights:
    """Load the head of `--base`, after checking that `model` is a copy of its backbone."""
    info = read_head_info(path)
    head_format = info.format
    assert isinstance(head_format, Format4)  # The earlier formats are its subclasses.
    head_format.check_model(info.model, model or info.model)
    return head_format.load_weights(path)


def _get_model_name(model: str) -> str:
    """Return the backbone's hub name, or its absolute path if it is a directory."""
    return str(Path(model).absolute()) if Path(model).is_dir() else model


def _read_data(args: argparse.Namespace) -> FittingData:
    photos = read_coco(args.coco, args.img_root, args.captions)[: args.limit] if args.coco else []
    photos += [photo for path in args.authentic for photo in read_coco(path)[: args.per_source]]
    news = [photo for path in args.news for photo in read_coco(path)[: args.limit]]
    if not news:
        photos, news = reserve_news(photos)
    sentences = [
        line
        for path in args.sentences
        for line in read_text(path).splitlines()[: args.per_source]
        if line.strip()
    ]
    ordinary, surreal = read_backdrops(args.backdrops) if args.backdrops else ([], [])
    return FittingData(photos, news, ordinary, surreal, sentences)
