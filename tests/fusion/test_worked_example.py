"""The numbers of the worked example in docs/fusion.md."""

import re
from pathlib import Path

import numpy as np
import pytest

from sgs.config import FusionConfig
from sgs.config.head import HeadConfig
from sgs.fusion.calibration import Calibration
from sgs.fusion.fuse import fuse_outputs
from sgs.fusion.outputs import Detections, RawOutputs, SceneOutputs
from sgs.fusion.setting import FusionSetting
from sgs.scoring.cue_specs import CUE_SPECS

PAGE = Path(__file__).parents[2] / "docs/fusion.md"


def read_table_rows(pattern):
    section = PAGE.read_text(encoding="utf-8").split("## A worked example")[1].split("\n## ")[0]
    rows = re.findall(pattern, section.replace("−", "-"), re.MULTILINE)
    return {name: [float(cell) for cell in cells.split("|")] for name, cells in rows}


def test_the_page_has_the_results_of_the_shipped_calibration():
    cue_rows = read_table_rows(r"^\| `(\w+)` \| (.+) \|$")
    calibration = Calibration.load(HeadConfig().weights_file.with_name("calibration.json"))
    assert cue_rows.keys() == CUE_SPECS.keys()
    for name, (value, surprisal, evidence, weight) in cue_rows.items():
        onset, slope = calibration.ramps[name]
        assert calibration.compute_evidence(name, value) == pytest.approx(evidence, abs=0.006)
        ramp = np.logaddexp(0, slope * (surprisal - onset)) - np.logaddexp(0, -slope * onset)
        assert (ramp, calibration.weights[name]) == pytest.approx((evidence, weight), abs=0.02)

    kinds = {name: spec.kind for name, spec in CUE_SPECS.items()}
    setting = FusionSetting(FusionConfig(), kinds, calibration)
    cues = {name: np.array(row[:1]) for name, row in cue_rows.items()}
    box, index = np.full((1, 4), 0.5, np.float32), np.zeros(1, int)
    base = Detections.create_empty(1, 1)
    base.binary_logits[0, 1], base.token_logits[0, 1] = -2, -3
    scene = SceneOutputs(cues, box, {"bg_text": np.float32([2.8])})
    fused = fuse_outputs(RawOutputs(index, index, base, scene), setting)
    evidence = setting.compute_evidence(cues)
    actual = {
        "Scene score": fused.scene_scores,
        "Threshold": [setting.compute_threshold()],
        "Scene log-odds": setting.config.binary_weight * setting.compute_excess(evidence),
        "Fused log-odds": fused.detections.binary_logits[:, 1],
        "Fused score": fused.detections.scores,
        "Box excess": setting.compute_excess(evidence, "box"),
        "Caption excess": setting.compute_excess(evidence, "caption"),
        "Word log-odds": fused.detections.token_logits[:, 1],
    }
    expected = read_table_rows(r"^\| ([A-Z][\w -]+) \| [^|]+ \| ([\d.]+) \|$")
    assert expected == {name: pytest.approx(list(x), abs=0.006) for name, x in actual.items()}
    assert np.array_equal(fused.detections.boxes, box)
    assert [rows.tolist() for rows in setting.find_scene_types(cues)] == [[True], [False]]
