import json
import runpy
from pathlib import Path

import pytest
import torch
from skimage import data

from hammer.checkpoint import export_original_weights
from hammer.model import Hammer
from sgs.base.hub import clamp_timeouts
from sgs.cli import main
from sgs.config import ModelConfig
from sgs.detectors.hammer.architecture import build_architecture

REFERENCE = Path(__file__).parent / "reference"


requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def clamp_hub_timeouts():
    """Some tests download reference models through other libraries."""
    clamp_timeouts()


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=requires_cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def reference():
    return REFERENCE


@pytest.fixture(scope="session")
def golden():
    return json.loads((REFERENCE / "golden.json").read_text())


@pytest.fixture(scope="session")
def fixture_records():
    """The metadata file of 16 made-up DGM4 records, with every class."""
    return REFERENCE / "fixture/DGM4/metadata/test.json"


@pytest.fixture(scope="session")
def full_checkpoint(tmp_path_factory):
    """The full-size synthetic weights on which the reference vectors were recorded."""
    weights = runpy.run_path(str(REFERENCE / "make_checkpoint.py"))["make_state_dict"](0)
    path = tmp_path_factory.mktemp("full") / "checkpoint.pth"
    torch.save({"model": weights}, path)
    del weights
    yield path
    path.unlink()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The config keys of a tiny HAMMER with random weights, `checkpoint` included."""
    directory = tmp_path_factory.mktemp("tiny")
    bert = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 64}
    (directory / "bert.json").write_text(
        json.dumps({**bert, "num_hidden_layers": 2, "fusion_layer": 1})
    )
    keys = {"bert_config": str(directory / "bert.json"), "image_res": 64, "vision_layers": 1}
    torch.manual_seed(0)
    model = Hammer(build_architecture(ModelConfig(**keys)))
    torch.save({"model": export_original_weights(model)}, directory / "tiny.pth")
    return {**keys, "checkpoint": str(directory / "tiny.pth")}


@pytest.fixture(scope="session")
def photos():
    """Real photographs that scikit-image ships: two people and two scenes."""
    from PIL import Image

    names = ("astronaut", "camera", "rocket", "coffee")
    return {name: Image.fromarray(getattr(data, name)()).convert("RGB") for name in names}


class Run:
    """What one `sgs test` wrote."""

    def __init__(self, status, directory):
        self.status, self.directory = status, directory

    @property
    def metrics(self):
        return json.loads(next(self.directory.glob("metrics_*.json")).read_text())

    @property
    def rows(self):
        lines = next(self.directory.glob("predictions_*.jsonl")).read_bytes().splitlines()
        return [json.loads(line) for line in lines]


@pytest.fixture
def run_test(tmp_path):
    """Run `sgs test` on a config with these keys. Runs of one test share their stored outputs."""

    def run(*arguments, name="run", **keys):
        config = tmp_path / f"{name}.yaml"
        config.write_text(json.dumps({"workers": 0, "report": False, **keys}, default=str))
        output = ["--output_dir", str(tmp_path / "results"), "--log_num", name]
        status = main(["test", "--config", str(config), *output, *map(str, arguments)])
        return Run(status, tmp_path / "results" / name / "evaluation")

    return run
