"""The result of `Detector.predict`: a row of predictions with its explanation and plots."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from sgs.base.errors import InputError
from sgs.base.store import Row
from sgs.data.images import decode_record_image
from sgs.data.masks import Mask, PackedMask, resize_mask, unpack_mask
from sgs.data.record import Record
from sgs.fusion.outputs import Float32Array
from sgs.report.explanation import Explanation, ExplanationContext, explain_row, list_legend_entries
from sgs.report.overlay import draw_mask_overlay, encode_jpeg_url, shrink_image
from sgs.report.verdict_text import describe_verdict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DISPLAY_SIZE = (900, 900)

type AttentionFunction = Callable[[Image], Float32Array | None]


class Verdict(dict[str, Any]):
    """A row of the predictions file, as attributes and as keys. docs/formats.md lists the fields.

    It is a dict so that `pandas.DataFrame(verdicts)` has the file's columns, in their order.
    """

    hammer_score: float | None
    scene_score: float | None
    scene_flag: bool | None
    fused_score: float | None
    fused_flag: bool | None
    fused_box: list[float] | None  # Pixel corners.
    fused_words: list[dict[str, Any]] | None  # Each word's `index` and `text`.
    error: str | None

    def __init__(
        self,
        row: Row,
        context: ExplanationContext,
        record: Record,
        subject: PackedMask | None,
        embeddings: Mapping[str, Float32Array],
        attention_function: AttentionFunction | None,
    ) -> None:
        super().__init__(row)
        self.embeddings = embeddings
        self._context, self._record, self._subject = context, record, subject
        self._attention_function = attention_function

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"A verdict has no field {name!r}.")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the attention function, which holds the network."""
        return {**vars(self), "_attention_function": None}

    def __str__(self) -> str:
        return describe_verdict(self, self.explanation)

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    @cached_property
    def explanation(self) -> Explanation:
        return explain_row(self, self._context)

    @cached_property
    def mask(self) -> Mask | None:
        """The subject's mask (height, width), or None if there is no subject."""
        mask = None if self.error else unpack_mask(self._subject)
        return None if mask is None else resize_mask(mask, (self["width"], self["height"]))

    def load_image(self) -> Image:
        """Decode the image as the models received it."""
        if self.error:
            raise InputError(self.error)
        return decode_record_image(self._record).image

    def _draw_overlay(self, image: Image) -> Image:
        """Return `image`, from `load_image`, at display size with the subject's mask."""
        return draw_mask_overlay(shrink_image(image, DISPLAY_SIZE), unpack_mask(self._subject))

    def plot(self, *, attention: bool = True) -> "Figure":
        """Return a Matplotlib figure of the explanation, with the detector's attention map."""
        from sgs.report.verdict_plot import draw_verdict_figure

        image, compute_attention = self.load_image(), self._attention_function
        attention_map = compute_attention(image) if attention and compute_attention else None
        overlay = self._draw_overlay(image)
        return draw_verdict_figure(
            self.explanation, image, overlay, self._subject is not None, attention_map
        )

    def render_html(self) -> str:
        """Return the explanation as a self-contained HTML fragment."""
        from sgs.report.templating import get_environment

        try:
            image_url = encode_jpeg_url(self._draw_overlay(self.load_image()))
        except InputError:
            image_url = None
        template = get_environment().get_template("verdict.html")
        legend = list_legend_entries([self.explanation], self._subject is not None)
        return template.render(explanation=self.explanation, image_url=image_url, legend=legend)

    _repr_html_ = render_html
