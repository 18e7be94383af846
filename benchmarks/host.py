"""Time the host's work in a fused run of 50,705 rows, which bounds the speed on a GPU.

RECORDS is one of DGM4's metadata files, for its captions and repeats; its images are not needed.
Decoding and everything that a GPU would compute are replaced with stubs that return at once.
"""

import argparse
import io
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from inputs import SIZE, write_checkpoint
from PIL import Image
from skimage import data

from sgs import cli
from sgs.config import EvalConfig, load_config
from sgs.data.images import DecodedImage
from sgs.evaluation.results.evaluation import check_inputs, evaluate_records
from sgs.evaluation.results.provenance import DGM4_TEST_ROWS
from sgs.runtime.device import GPU_BATCH
from sgs.scoring.head.cues import CueOutputs
from sgs.scoring.head.regions import MASK_SIZE, EncodedImages, Regions

PHOTO = Image.fromarray(data.astronaut()).resize(SIZE)
SUBJECT = torch.from_numpy(np.hypot(*np.mgrid[-60:52, -56:56]) < MASK_SIZE / 3)
PIXEL = np.zeros((1, 1, 3), np.uint8)


def write_records(source: Path, directory: Path) -> Path:
    """Repeat the records up to DGM4_TEST_ROWS, with new captions and image files each time."""
    text = source.read_text()
    rows = json.loads(text) if text[0] == "[" else [*map(json.loads, text.splitlines())]
    PHOTO.save(stream := io.BytesIO(), "JPEG")
    (directory / "DGM4/metadata").mkdir(parents=True)
    records, names = [], {}
    for index, row in enumerate(islice(cycle(rows), DGM4_TEST_ROWS)):
        repeat = index // len(rows)
        name = names.setdefault((repeat, row["image"]), f"DGM4/{index}.jpg")
        (directory / name).write_bytes(stream.getvalue() + name.encode())
        records.append({**row, "image": name, "text": row["text"] + " again" * repeat})
        records[-1]["fake_image_box"] = [130, 30, 220, 120] if row["fake_image_box"] else []
    (path := directory / "DGM4/metadata/test.json").write_text(json.dumps(records))
    return path


def stub_hammer(self, pixels, ids, mask, image_index, caption_index):
    shapes = [2], [4], [4], [ids.shape[1] - 1, 2]
    return [torch.rand(len(caption_index), *shape) for shape in shapes]


def stub_regions(self, pixels, masks=None):
    count = len(pixels)
    regions = Regions(torch.rand(count, 3, 1), torch.rand(count, 1), torch.rand(count))
    return EncodedImages(regions, SUBJECT.repeat(count, 1, 1), torch.zeros(count, dtype=bool))


def stub_tokens(self, ids):
    return ids[..., None].float()


def stub_cues(self, regions, text):
    count = len(text.captions)
    return CueOutputs(torch.rand(count, 5), torch.rand(count, 4), torch.rand(len(text.words), 4))


STUBS = {
    "sgs.runtime.device.CPU_BATCH": GPU_BATCH,
    "sgs.data.decoding.decode_record_image": lambda _: DecodedImage(PHOTO),
    "sgs.detectors.networks.resize_image": lambda image, size: PIXEL,
    "sgs.evaluation.inference.head_stage.resize_image": lambda image, size: PIXEL,
    "hammer.model.Hammer.forward": stub_hammer,
    "sgs.scoring.head.regions.RegionEncoder.__call__": stub_regions,
    "sgs.scoring.backbones.vocabulary.Vocabulary.embed_tokens": stub_tokens,
    "sgs.scoring.backbones.clip_layers.TextTower.forward": lambda _, tokens, end_index: tokens[
        :, 0
    ],
    "sgs.scoring.head.cues.CueModel.forward": stub_cues,
}


def run_command(arguments: list[str]) -> None:
    if status := cli.main(arguments):
        raise RuntimeError(f"`sgs {' '.join(arguments)}` exited with status {status}.")


def print_time(title: str, function: Callable[..., object], *arguments: object) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        function(*arguments)
    print(
        f"{title:<32}{time.perf_counter() - wall:5.1f} s{time.process_time() - cpu:6.1f} s of CPU"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    args = parser.parse_args()
    cli.tune_process()  # As every command does.
    torch.set_num_threads(1)  # OpenMP's idle workers would spin on the cores being measured.
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        keys = {
            "val_file": write_records(args.records, Path(name)),
            "checkpoint": write_checkpoint(Path(name, "random.pth")),
        }
        for target, stub in STUBS.items():
            stack.enter_context(patch(target, stub))
        config, results = load_config(EvalConfig, "test", device="cpu", **keys), Path(name, "out")
        records, pipeline = check_inputs(config)
        evaluate_records(records[:1], pipeline, results, show_progress=False)  # Loads the models.
        print_time("The test loop", evaluate_records, records, pipeline, results)
        command = ["test", "--config", "test", "--output_dir", str(results), "device=cpu"]
        command += [f"{key}={path}" for key, path in keys.items()]
        print_time("`test` on its stored outputs", run_command, command)


if __name__ == "__main__":
    main()
