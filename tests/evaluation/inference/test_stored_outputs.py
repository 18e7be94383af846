"""Stored outputs are reused exactly when everything that produced them is unchanged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import sgs
from sgs.base import dependencies
from sgs.base.files import hash_file
from sgs.config import Component
from sgs.evaluation.inference import stores
from sgs.plugins import Plugin

DETECTOR = """
{imports}

class Mine:
    def __init__(self, files=None, device="cpu"):
        {constructor}

    def __call__(self, samples):
        return [{score} for sample in samples]
"""


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    unload_modules(tmp_path)


def unload_modules(directory):
    for name, module in list(sys.modules.items()):
        locations = [vars(module).get("__file__"), *vars(module).get("__path__", ())]
        if any(str(location).startswith(str(directory)) for location in locations):
            del sys.modules[name]


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def write_detector(directory, imports="", constructor="pass", score="0.5"):
    source = DETECTOR.format(imports=imports, constructor=constructor, score=score)
    write_files(directory, {"mine.py": source})
    return f"{directory}/mine.py:Mine"


def resolve_plugin(name, **options):
    return Plugin.resolve("detector", Component(type=name, **options), {})


@pytest.mark.slow
def test_an_edit_to_an_imported_module_changes_the_scores(run_test, fixture_records, tmp_path):
    detector = write_detector(tmp_path, "import my_helper", score="my_helper.SCORE")
    for score in (0.25, 0.75):
        write_files(tmp_path, {"my_helper.py": f"SCORE = {score}"})
        unload_modules(tmp_path)
        run = run_test(val_file=fixture_records, limit=2, detector=detector)
        assert [row["hammer_score"] for row in run.rows] == pytest.approx([score] * 2)


@pytest.mark.parametrize(
    ("constructor", "edited_file"),
    [
        ("import my_helper", "my_leaf.py"),
        ("from my_package import first", "my_package/second.py"),
        ("import my_package.first", "my_package/__init__.py"),
        ("from my_namespace.inner import deep", "my_namespace/inner/sibling.py"),
        ("importlib.import_module('my_helper')", "my_leaf.py"),
        ("importlib.import_module(f'my_package.{files}')", "my_package/second.py"),
        ("importlib.import_module(files)", "my_leaf.py"),
        ("sys.path.insert(0, str(Path(__file__).parent / 'vendor')); import net", "vendor/net.py"),
    ],
)
def test_the_key_covers_transitive_imports_and_no_other_file(tmp_path, constructor, edited_file):
    modules = {
        "my_helper.py": "def load():\n    import my_leaf, my_helper",
        "my_package/first.py": "from . import second",
        "my_namespace/inner/deep.py": "from .sibling import *",
    }
    empty = ["my_leaf", "my_package/__init__", "my_package/second", "my_namespace/inner/sibling"]
    write_files(tmp_path, modules | {f"{name}.py": "" for name in (*empty, "vendor/net")})
    name = write_detector(tmp_path, "import importlib, sys", constructor)
    original = resolve_plugin(name, files="my_helper").get_settings()
    write_files(tmp_path, {"unrelated.py": "EDITED = True"})
    assert resolve_plugin(name, files="my_helper").get_settings() == original
    write_files(tmp_path, {edited_file: "EDITED = True"})
    assert resolve_plugin(name, files="my_helper").get_settings() != original


def test_library_versions_change_the_key_but_not_the_identity(tmp_path):
    sys.path.append(str(packages := tmp_path / "site-packages"))
    name, plugins = write_detector(tmp_path, constructor="import my_library"), []
    for version in ("1.0", "2.0"):
        write_files(
            packages,
            {
                "my_library.py": "",
                "outer-1.dist-info/RECORD": "my_library.py,,",
                "outer-1.dist-info/METADATA": "Name: outer\nVersion: 1\nRequires-Dist: inner>=1",
                "inner-1.dist-info/METADATA": f"Name: inner\nVersion: {version}",
            },
        )
        plugins.append(resolve_plugin(name))
        assert plugins[-1].get_settings()["libraries"] == {"inner": version, "outer": "1"}
    assert plugins[0].compute_identity() == plugins[1].compute_identity()


@pytest.mark.parametrize("file_limit", [0, 10])
@pytest.mark.parametrize(
    "files", ["~/weights/a/w.bin", [{"a": ["~/weights/a/w.bin"]}], "~/weights"]
)
def test_the_key_covers_the_files_in_options(tmp_path, monkeypatch, files, file_limit):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(dependencies, "MAX_HASHED_FILES", file_limit)
    name, settings = write_detector(tmp_path), []
    for contents in ({"a/w.bin": "1"}, {"results/outputs/images-0/a": ""}, {"a/w.bin": "22"}):
        write_files(tmp_path / "weights", contents)
        settings.append(resolve_plugin(name, files=files).get_settings())
    assert settings[0] == settings[1] != settings[2]


def test_the_identity_depends_on_content_and_not_on_paths_or_the_device(tmp_path):
    identities = []
    for directory, weights, device in (("a", "1", "cpu"), ("b", "1", "cuda"), ("c", "2", "cpu")):
        write_files(tmp_path / directory, {"w.bin": weights})
        options = {"files": [str(tmp_path / directory / "w.bin")], "device": device}
        plugin = resolve_plugin(write_detector(tmp_path / directory), **options)
        identities.append(plugin.compute_identity())
    assert identities[0] == identities[1] != identities[2]


def test_an_import_from_this_package_covers_only_the_modules_that_it_needs(tmp_path):
    name = write_detector(tmp_path, "from sgs.scoring.samples import crops_of")
    hashes, root = resolve_plugin(name).get_settings()["imports"], Path(sgs.__file__).parent
    assert hash_file(root / "regions/crops.py") in hashes
    assert hash_file(root / "report/html.py") not in hashes


def test_a_class_with_no_dependency_keeps_the_key_of_earlier_releases(tmp_path):
    name = write_detector(tmp_path, "import math\nfrom sgs.detectors.detection import Detection")
    assert json.dumps(resolve_plugin(name).get_settings()) == json.dumps(
        {
            "type": name,
            "options": {"files": None, "device": "cpu"},
            "revisions": {},
            "files": [],
            "source": [hash_file(tmp_path / "mine.py")],
        }
    )


@pytest.mark.slow
def test_recomputed_outputs_replace_the_stored_ones(
    run_test, fixture_records, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    detector = write_detector(tmp_path, "import os", score="float(os.environ['SCORE'])")
    for score, arguments, expected_scores, reused_count in (
        (0.1, ["limit=2", "device=cpu"], [0.1, 0.1], None),
        (0.2, ["limit=3", "device=auto"], [0.1, 0.1, 0.2], 2),
        (0.3, ["limit=2", "device=auto", "--recompute"], [0.3, 0.3], None),
        (0.4, ["limit=1", "device=cpu", "recompute=true"], [0.4], None),
        (0.5, ["limit=3", "device=auto"], [0.4, 0.3, 0.2], 3),
        (0.6, ["limit=3", "device=cpu"], [0.4, 0.3, 0.2], 3),
    ):
        monkeypatch.setenv("SCORE", str(score))
        run = run_test(*arguments, name=str(score), val_file=fixture_records, detector=detector)
        assert [row["hammer_score"] for row in run.rows] == pytest.approx(expected_scores)
        expected = f"{reused_count} of 3 rows for Mine" if reused_count else "Reused"
        assert (expected in capsys.readouterr().err) == bool(reused_count)


@pytest.mark.slow
def test_auto_reads_the_cpu_s_outputs_without_torch(run_test, tiny, fixture_records, tmp_path):
    run_test("device=cpu", val_file=fixture_records, limit=2, **tiny)
    arguments = ["test", "--config", tmp_path / "run.yaml", "--output_dir", tmp_path / "results"]
    code = (
        "import os, sys; os.environ['CUDA_VISIBLE_DEVICES'] = ''; from sgs.cli import main; "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)


def test_a_gpu_and_a_cpu_share_no_outputs(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_may_have_gpu", lambda: True)

    def open_store(device):
        return stores.open_store("model", dict, {"device": device}, tmp_path)

    open_store("auto").add_outputs({"gpu": Component(type="a")}, "cuda, float16")
    open_store("cpu").add_outputs({"cpu": Component(type="b")}, "cpu, float32")
    for device, expected_key in (("auto", "gpu"), ("cpu", "cpu")):
        store = open_store(device)
        store.read_outputs({"gpu", "cpu"})
        assert list(store.outputs) == [expected_key]


MUTATING_PLUGINS = """
import numpy as np
from sgs.scoring.base import Scores

def erase_images(images):
    for image in images:
        image.paste(0, (0, 0, *image.size))

class Segmenter:
    def __call__(self, images):
        erase_images(images)
        return [np.ones(image.size[::-1], bool) for image in images]

class Scorer:
    cues = {"score": "caption"}

    def __init__(self, factors):
        self.factor = factors.pop()

    def __call__(self, samples):
        results = []
        while samples:
            sample = samples.pop(0)
            brightness = np.asarray(sample.image)[sample.mask].mean()
            results.append(Scores({"score": self.factor * brightness}))
            erase_images([sample.image])
            sample.mask[:] = False
        return results
"""


@pytest.mark.slow
def test_plugins_that_modify_their_inputs_affect_no_other_stage(
    run_test, tiny, fixture_records, tmp_path
):
    write_files(tmp_path, {"mine.py": MUTATING_PLUGINS})
    scorer = {"type": f"{tmp_path}/mine.py:Scorer", "factors": [1]}
    scene = {"segmenter": f"{tmp_path}/mine.py:Segmenter", "scorers": {"a": scorer, "b": scorer}}
    keys = {"val_file": fixture_records, "limit": 3, **tiny}
    run = run_test(sgs={"head": False, **scene}, **keys)
    assert all(row["cue_a"] == row["cue_b"] > 0 for row in run.rows)
    assert run.metrics["config"]["sgs"]["scorers"]["a"]["factors"] == [1]
    alone = run_test("--recompute", name="alone", **keys)
    assert [row["hammer_score"] for row in run.rows] == [row["hammer_score"] for row in alone.rows]


@pytest.mark.slow
def test_verdicts_of_one_pair_share_no_array(photos):
    first, second = sgs.Detector.load().predict([photos["astronaut"]] * 2, "An astronaut")
    for array in (first.mask, *first.embeddings.values()):
        array[:] = 0
    assert second.mask.any() and second.embeddings["image"].any()
