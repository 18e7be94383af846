from dataclasses import replace

import numpy as np
import pytest

from hammer.config import TYPES
from sgs.data.predictions import RECORD_FIELDS, RESULT_FIELDS
from sgs.report.explanation import (
    FACTS_NOTE,
    TYPE_FINDINGS,
    UNSPECIFIC_FINDING,
    ExplanationContext,
    explain_row,
)
from sgs.report.marks import WordMark, truncate_words
from sgs.report.verdict_text import describe_verdict
from sgs.scoring.cue_specs import CUE_SPECS, LANGUAGE_NOTE

HEAD_CUES = {"fg_text": "caption", "bg_text": "caption", "fg_bg": "picture", "backdrop": "picture"}
FACE, SUBJECT = [1, 2, 3, 4], [0, 0, 9, 9]
CONTEXT = ExplanationContext(
    "Mine",
    scene_threshold=7.0,
    weights={**dict.fromkeys(HEAD_CUES, 1.0), "backdrop": 0.0},
    kinds=HEAD_CUES,
    reference=dict.fromkeys(HEAD_CUES, np.append(np.arange(1000.0), np.nan)),
)
CAPTION_FINDING = "The caption does not match the photo"
SCENE_FLAGS = {"scene_flag": True, "fused_flag": True}
NO_CUES = {f"cue_{name}": None for name in HEAD_CUES}


def build_row(**fields):
    return {
        **dict.fromkeys([*RECORD_FIELDS, *RESULT_FIELDS, "error"]),
        **{"image": "a.jpg", "text": "a mayor on Mars", "notes": [], "subject_box": SUBJECT},
        **{f"{system}_flag": False for system in ("hammer", "scene", "fused")},
        **{f"{system}_words": [] for system in ("hammer", "scene", "fused")},
        **{"hammer_score": 0.25, "scene_score": 1.0, "fused_score": 0.25},
        **{f"cue_{name}": 500.0 for name in HEAD_CUES},
        **fields,
    }


@pytest.mark.parametrize(
    ("flagging", "headline", "reason"),
    [
        ("", "No manipulation found", "No score is above its threshold."),
        ("hammer fused", "A face looks swapped", "Flagged by Mine."),
        ("scene fused", CAPTION_FINDING, "Flagged by the scene score."),
        (
            "hammer scene fused",
            CAPTION_FINDING,
            "A face looks swapped. Flagged by Mine and the scene score.",
        ),
        ("fused", UNSPECIFIC_FINDING, "neither Mine nor the scene score flags it alone"),
        ("hammer", "No manipulation found", "Flagged by Mine, but the fused score is not above"),
    ],
)
def test_the_reason_names_the_parts_that_flagged_the_row(flagging, headline, reason):
    flags = {f"{system}_flag": True for system in flagging.split()}
    row = build_row(**flags, hammer_types=["face_swap"], cue_bg_text=999.0)
    explanation = explain_row(row, CONTEXT)
    assert explanation.headline == headline and reason in explanation.reason
    assert (FACTS_NOTE in explanation.reason) == ("fused" not in flagging)


@pytest.mark.parametrize("cue", CUE_SPECS)
def test_the_headline_is_the_finding_of_the_strongest_cue(cue):
    context = replace(
        CONTEXT,
        weights=dict.fromkeys(CUE_SPECS, 1.0),
        reference=dict.fromkeys(CUE_SPECS, np.arange(1000.0)),
    )
    values = {f"cue_{name}": 1010.0 if name == cue else 970.0 for name in CUE_SPECS}
    explanation = explain_row(build_row(**values, **SCENE_FLAGS), context)
    assert explanation.headline == CUE_SPECS[cue].finding != "" and explanation.cause == cue


def test_the_strongest_cue_depends_on_its_weight_and_not_on_its_scale():
    reference = {"light": np.arange(1000.0), "noise": np.arange(1000.0) / 1000}
    row = build_row(**SCENE_FLAGS, cue_light=980.0, cue_noise=0.999)
    for weight, expected in ((1.0, "noise"), (0.01, "light"), (0.0, "light")):
        context = replace(CONTEXT, weights={"light": 1.0, "noise": weight}, reference=reference)
        assert explain_row(row, context).headline == f"The cue “{expected}” is unusually high"
    assert explain_row(row, replace(context, reference={})).headline == UNSPECIFIC_FINDING


def test_every_detector_type_has_a_finding():
    assert TYPE_FINDINGS.keys() == set(TYPES)


def test_a_pass_explains_its_marks_and_has_no_suspect_cue():
    assert "marks" not in explain_row(build_row(fake_image_box=FACE), CONTEXT).reason
    words = {f"{system}_words": [{"index": 1}] for system in ("hammer", "fused")}
    row = build_row(**words, hammer_box=FACE, fused_box=FACE, cue_fg_text=996.0)
    explanation = explain_row(row, CONTEXT)
    assert "The marks (box, suspect words) are separate predictions" in explanation.reason
    assert not any(cue.is_suspect for cue in explanation.cues)
    assert explanation.cues[0].comment.endswith("too weak to flag the scene")


def test_a_pass_says_that_the_caption_was_not_judged():
    explanation = explain_row(build_row(text=""), CONTEXT)
    assert explanation.headline == "No manipulation found in the photo alone"
    assert "There is no caption." in explanation.reason
    row = build_row(hammer_flag=None, fused_flag=None)
    assert explain_row(row, CONTEXT).headline == "No scene mismatch found"
    row |= {"cue_fg_text": None, "cue_bg_text": None, "notes": [LANGUAGE_NOTE]}
    explanation = explain_row(row, CONTEXT)
    assert explanation.headline == "No scene mismatch found in the photo alone"
    assert LANGUAGE_NOTE in explanation.reason


def test_a_scene_flag_is_no_reason_if_the_verdict_is_not_a_fusion_target():
    context = replace(CONTEXT, targets=("box",))
    assert "fusion.targets omits binary" in explain_row(build_row(scene_flag=True), context).reason
    row = build_row(scene_flag=True, hammer_flag=True, fused_flag=True)
    assert explain_row(row, context).reason == "Flagged by Mine."


def test_scores_have_thresholds_and_cues_have_authentic_shares():
    row = build_row(cue_fg_text=996.0, cue_bg_text=1000.0, cue_backdrop=999.0, **SCENE_FLAGS)
    explanation = explain_row(row, CONTEXT)
    assert [score.threshold for score in explanation.scores] == [0.5, 7.0, 0.5]
    assert [cue.authentic_share for cue in explanation.cues] == [0.004, 0, 0.5, 0.001]
    assert [cue.is_suspect for cue in explanation.cues] == [True, True, False, False]
    text = " ".join(describe_verdict(row, explanation).split())
    assert "Scene score: 1.00 above its threshold of 7.00" in text
    assert "Subject vs. caption: 996.00 rare: reached by 0.4% of authentic photos" in text
    assert "above all 1,000 authentic photos" in text and "its weight is 0" in text
    assert explain_row(row, replace(CONTEXT, reference={})).cues[0].comment == "not calibrated"


@pytest.mark.parametrize(
    ("fields", "cue", "reason"),
    [
        ({"text": " "}, "bg_text", "there is no caption"),
        ({"notes": [LANGUAGE_NOTE]}, "bg_text", "the caption is not in English"),
        ({}, "bg_text", "the caption is boilerplate"),
        ({"subject_box": None}, "bg_text", "the caption is boilerplate"),
        ({"subject_box": None}, "fg_text", "no subject was found"),
        ({"subject_box": None, **NO_CUES}, "backdrop", "no subject or background was found"),
        ({}, "light", "its scorer or table gave no value"),
    ],
)
def test_an_abstention_has_a_reason(fields, cue, reason):
    row = build_row(**{**fields, f"cue_{cue}": None, "scene_score": None})
    explanation = explain_row(row, replace(CONTEXT, weights={cue: 1.0}))
    assert explanation.cues[0].comment == explanation.scores[1].comment == f"abstained: {reason}"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "none: Mine located no edit in the image; the scene is not flagged"),
        ({"scene_flag": True}, "the cues that locate a subject are too weak"),
        ({"scene_flag": True, "subject_box": None}, "no subject to enclose"),
        ({"scene_flag": True, "scene_box": SUBJECT}, "fusion does not use the scene's box"),
        ({"scene_box": SUBJECT, "fused_box": SUBJECT}, "the scene's, around the subject, (0, 0)"),
        ({"hammer_box": FACE, "fused_box": FACE}, "Mine's, (1, 2) to (3, 4)"),
        ({"hammer_box": FACE, "fused_box": FACE, "scene_box": SUBJECT}, "takes precedence"),
    ],
)
def test_a_box_has_an_owner_and_a_missing_box_has_a_reason(fields, expected):
    assert expected in explain_row(build_row(**fields), CONTEXT).details["Box"]


def test_each_marked_word_has_its_owners():
    mayor, mars = {"index": 1}, {"index": 3}
    row = build_row(hammer_words=[mayor], scene_words=[mayor, mars], fake_text_pos=[3])
    fused = explain_row({**row, "fused_words": [mayor, mars]}, CONTEXT)
    assert [word.owners for word in fused.words] == [
        (),
        ("hammer", "scene"),
        (),
        ("truth", "scene"),
    ]
    assert fused.details["Suspect words"] == "Mine's: “mayor”; the scene's: “mayor”, “Mars”"
    unfused = explain_row({**row, "fused_words": [mayor]}, CONTEXT)
    assert unfused.words[3].owners == ("truth",)


def test_truncation_splits_a_word_that_exceeds_the_limit():
    words = [WordMark("ab"), WordMark("c" * 9, ["scene"])]
    assert truncate_words(words, 12) == words
    assert truncate_words(words, 5) == [words[0], WordMark("cc", ["scene"]), WordMark("…")]
