"""`generated` has its own type and supplies no box, from calibration version 3 on."""

import json

import numpy as np
import pytest

from sgs.base.errors import InputError
from sgs.config import FusionConfig
from sgs.fusion.calibration import Calibration
from sgs.fusion.fuse import fuse_outputs
from sgs.fusion.outputs import RawOutputs, SceneOutputs
from sgs.fusion.setting import FusionSetting

KINDS = {"fg_bg": "picture", "generated": "picture"}
WEIGHTS = dict.fromkeys(KINDS, 1.0)
REFERENCE = dict(zip(KINDS, np.random.default_rng(0).normal(size=(2, 2000)), strict=True))
CUES = {"fg_bg": np.array([0, 9, 0, 9, np.nan]), "generated": np.array([0.0, 0, 9, 9, 9])}


@pytest.mark.parametrize(
    ("version", "expected_mismatches", "expected_generated"),
    [(3, [1, 3], [2, 3, 4]), (2, [1, 2, 3, 4], [])],
)
def test_types_and_boxes_follow_the_cues(version, expected_mismatches, expected_generated):
    calibration = Calibration.fit(REFERENCE, 0.02, WEIGHTS, version=version)
    setting = FusionSetting(FusionConfig(), KINDS, calibration)
    scene = SceneOutputs(CUES, np.full((5, 4), 0.5, np.float32), {})
    fused = fuse_outputs(RawOutputs(np.zeros(0, int), np.zeros(0, int), None, scene), setting)
    assert np.flatnonzero(fused.scene_flags).tolist() == [1, 2, 3, 4]
    assert np.flatnonzero(fused.detections.has_box).tolist() == expected_mismatches
    types = [np.flatnonzero(rows).tolist() for rows in setting.find_scene_types(CUES)]
    assert types == [expected_mismatches, expected_generated]


@pytest.mark.parametrize(
    ("version", "ramps"),
    [(2, {"fg_bg": (4.25, 2), "generated": (3, 1)}), (3, {"fg_bg": (1, 4), "generated": (2, 3)})],
)
def test_a_stored_calibration_keeps_its_ramps(tmp_path, version, ramps):
    Calibration.fit(REFERENCE, 0.02, WEIGHTS, None, version, ramps).save(tmp_path / "file")
    calibration = Calibration.load(tmp_path / "file")
    for name, (onset, slope) in ramps.items():
        # The smallest reference value has the surprisal 0, and the top 0.5% start at log(200).
        values = np.quantile(REFERENCE[name], [0, 0.995])
        expected = np.logaddexp(0, slope * (np.log(200) - onset)) - np.logaddexp(0, -slope * onset)
        assert calibration.compute_evidence(name, values) == pytest.approx([0, expected], abs=1e-6)


@pytest.mark.parametrize("ramp", [[3, 0], [3], "steep", [-1, 1]])
def test_an_invalid_ramp_is_rejected(tmp_path, ramp):
    Calibration.fit(REFERENCE, 0.02, WEIGHTS).save(path := tmp_path / "file")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"ramps": {"fg_bg": ramp}}))
    with pytest.raises(InputError, match="not a usable calibration"):
        Calibration.load(path)
