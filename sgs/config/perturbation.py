"""The value of the key `perturb`. `sgs.data.perturbations` applies it to images."""

from typing import Any, NamedTuple

from pydantic import model_serializer, model_validator

from sgs.config.fields import Section


class PerturbationSpec(NamedTuple):
    parameter: str  # What the strength measures.
    minimum: float
    maximum: float
    is_decreasing: bool  # Whether a lower strength degrades the image more.


PERTURBATION_SPECS = {
    "jpeg": PerturbationSpec("quality", 1, 100, is_decreasing=True),
    "resize": PerturbationSpec("scale factor", 0.01, 1, is_decreasing=True),
    "blur": PerturbationSpec("sigma in pixels", 0, 100, is_decreasing=False),
    "noise": PerturbationSpec("sigma in 8-bit levels", 0, 255, is_decreasing=False),
    "crop": PerturbationSpec("fraction of each side kept", 0.01, 1, is_decreasing=True),
}


class Perturbation(Section):
    """An image degradation, which is parsed from and serialized as `KIND:STRENGTH`."""

    kind: str
    strength: float

    @model_validator(mode="before")
    @classmethod
    def _parse_text(cls, value: Any) -> dict[str, Any]:
        kind, _, text = (part.strip() for part in str(value).lower().partition(":"))
        if not isinstance(value, str) or kind not in PERTURBATION_SPECS:
            raise ValueError(
                "write KIND:STRENGTH with no space, such as jpeg:30, where KIND is one of "
                + ", ".join(PERTURBATION_SPECS)
            )
        spec, is_integer = PERTURBATION_SPECS[kind], kind == "jpeg"
        try:
            strength = float(text)
            if not spec.minimum <= strength <= spec.maximum or (is_integer and strength % 1):
                raise ValueError(text)
        except ValueError:
            raise ValueError(
                f"`{kind}:` must be followed by the {spec.parameter}, "
                f"{'an integer' if is_integer else 'a number'} from {spec.minimum} to "
                f"{spec.maximum}"
            ) from None
        return {"kind": kind, "strength": strength}

    @model_serializer
    def __str__(self) -> str:
        return f"{self.kind}:{self.strength:.15g}"
