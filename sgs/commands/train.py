"""Train HAMMER, from ALBEF's weights (--checkpoint) or from public ViT and BERT weights."""

import argparse
from pathlib import Path

from sgs.base.errors import InputError
from sgs.commands import options

BOOLEAN_VALUES = {"true": True, "1": True, "yes": True}
BOOLEAN_VALUES |= {"false": False, "0": False, "no": False, "": False}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config_arguments(parser)
    options.add_model_arguments(parser)
    parser.add_argument("--output_dir", type=Path, default=Path("results"), help="default: results")
    parser.add_argument(
        "--log_num", "-l", help="write to OUTPUT_DIR/logLOG_NUM; default: the config's name"
    )
    parser.add_argument(
        "--resume",
        nargs="?",
        const="true",
        default="false",
        metavar="true|false",
        help="continue from the run's checkpoint_last.pth, or if it has none from --checkpoint",
    )
    parser.add_argument("--seed", type=int, help="default: 777")
    parser.add_argument(
        "--token_momentum",
        action="store_true",
        default=None,
        help="also distil the momentum model's token logits",
    )
    parser.add_argument("--model_save_epoch", type=int, help="keep every Nth epoch; default: 20")
    options.add_launcher_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from sgs.config import load_config
    from sgs.training.config import TrainConfig

    if "=" in args.resume:  # argparse read the override after a bare --resume as its value.
        args.overrides, args.resume = [args.resume, *args.overrides], "true"
    if (resume := BOOLEAN_VALUES.get(args.resume.lower())) is None:
        raise InputError(f"--resume is true or false, not {args.resume!r}.")
    flags = {name: getattr(args, name) for name in ("seed", "token_momentum", "model_save_epoch")}
    flags |= options.get_model_flags(args)
    config = load_config(TrainConfig, args.config, args.overrides, **flags)
    if args.world_size and not args.world_size.isdecimal():
        raise InputError(f"--world_size must be a number of processes, not {args.world_size!r}.")
    config = config.scale_to_world_size(int(args.world_size or 1))

    from sgs.training.run import run_train

    log_num = args.log_num or Path(args.config).stem
    run_train(config, args.output_dir, log_num, resume=resume)
    return 0
