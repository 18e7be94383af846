"""The keys of a config. docs/config.md explains each one."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from sgs.config.data import DataConfig, Label
from sgs.config.fields import (
    OMIT_IF_EMPTY,
    Count,
    CueKind,
    Precision,
    Section,
    UserPath,
    expand_boolean,
    expand_string,
    wrap_in_list,
    wrap_in_optional_list,
)
from sgs.config.fusion import FusionConfig
from sgs.config.head import HeadConfig

DETECTOR_NAME = r"^\w[\w .+-]{0,39}$"
CSCL_KEYS = frozenset(["Loss_sim_wgt", "Loss_sim_img"])  # Loss weights in CSCL's own configs.
Filter = Annotated[list[Label], BeforeValidator(wrap_in_list), Field(min_length=1)]


def _drop_nulls(section: Any) -> Any:
    """Remove the null keys of `section`, so that an override can remove a key."""
    if isinstance(section, Mapping):
        return {key: value for key, value in section.items() if value is not None}
    return {} if section is None else section


class Component(Section):
    """A plugin's `type`, a built-in name or `module:Class`, with its options as further keys."""

    model_config = ConfigDict(extra="allow")

    type: str

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class TableConfig(Section):
    """A column of the user's own scores; higher is more suspect."""

    path: UserPath
    column: str = "score"
    on: Annotated[list[Literal["row", "id", "image", "text"]], BeforeValidator(wrap_in_list)] = [
        "row"
    ]


class CueTable(TableConfig):
    kind: CueKind = "picture"


class DetectorTable(TableConfig):
    scale: Literal["probability", "logit"] = "probability"
    name: Annotated[str, Field(pattern=DETECTOR_NAME)] = "Detector"


class SgsConfig(Section):
    head: Annotated[HeadConfig | None, BeforeValidator(expand_boolean)] = HeadConfig()
    segmenter: Annotated[Component, expand_string("type")] = Component(type="head")
    scorers: dict[str, Annotated[Component, expand_string("type")]] = {}
    tables: dict[str, Annotated[CueTable, expand_string("path")]] = {}


class ModelConfig(Section):
    """The detector's dimensions and tokenizer, shared by testing and training."""

    bert_config: UserPath | None = None
    text_encoder: str = "bert-base-uncased"
    image_res: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] = 256
    vision_width: Count | None = None
    vision_layers: Count = 12
    max_words: Count = 50

    @property
    def vocabulary_file(self) -> str:
        """The file of `text_encoder` that defines the tokenizer."""
        return "vocab.txt"


class EvalConfig(ModelConfig, DataConfig):
    # The original's training keys, and the sections that belong to other commands.
    ignored_keys = frozenset(
        [
            *("train_file", "embed_dim", "batch_size_train", "temp", "queue_size", "momentum"),
            *("alpha", "label_smoothing", "optimizer", "schedular", "ablation", "training"),
            *(f"loss_{name}_wgt" for name in ("MAC", "BIC", "bbox", "giou", "TMG", "MLC")),
        ]
    )

    hammer: bool = True
    detector: Annotated[Component, expand_string("type")] = Component(type="hammer")
    checkpoint: UserPath | None = None
    detector_table: Annotated[DetectorTable, expand_string("path")] | None = None
    sgs: Annotated[SgsConfig | None, BeforeValidator(expand_boolean)] = None
    fusion: FusionConfig = FusionConfig()
    precision: Precision = "exact"
    device: str = "auto"
    batch_size_val: Count = 256
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    # Not exported, so that a config that a run writes does not recompute on every use.
    recompute: Annotated[bool, Field(exclude=True)] = False
    report: bool = True
    paper_tables: bool = False
    method_name: Annotated[str | None, Field(min_length=1), OMIT_IF_EMPTY] = None
    slices: Annotated[list[str], BeforeValidator(wrap_in_optional_list), OMIT_IF_EMPTY] = []
    where: Annotated[dict[str, Filter], BeforeValidator(_drop_nulls), OMIT_IF_EMPTY] = {}

    @classmethod
    def prepare_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Recognize CSCL's own config files, which name no detector, by their loss weights."""
        detector = _get_detector_section(values)
        if CSCL_KEYS & values.keys() and "loss_BIC_wgt" in values and "bert_config" not in values:
            values = {**values, "detector": {"type": "cscl", **detector}}
        elif detector:
            values = {**values, "detector": {"type": "hammer", **detector}}
        if _get_detector_section(values).get("type") == "cscl":
            values = {key: value for key, value in values.items() if key not in CSCL_KEYS}
        return super().prepare_values(values)

    @model_validator(mode="before")
    @classmethod
    def _set_default_text_encoder(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and _get_detector_section(values).get("type") == "cscl":
            return {"text_encoder": "roberta-base", **values}
        return values

    @field_validator("fusion", mode="before")
    @classmethod
    def _accept_empty_section(cls, value: Any) -> Any:
        return {} if value is None else value

    @property
    def vocabulary_file(self) -> str:
        return "tokenizer.json" if self.detector.type == "cscl" else super().vocabulary_file

    @property
    def default_epoch(self) -> str:
        """The `--test_epoch` of the detector's original test script."""
        return "49" if self.detector.type == "cscl" else "best"

    @property
    def score_tables(self) -> list[TableConfig]:
        cue_tables = self.sgs.tables.values() if self.sgs else ()
        return [table for table in (*cue_tables, self.detector_table) if table]


def _get_detector_section(values: Mapping[str, Any]) -> dict[str, Any]:
    detector = values.get("detector", {})
    return dict(detector) if isinstance(detector, Mapping | Component) else {"type": detector}
