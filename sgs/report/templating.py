"""The Jinja environment of the report, the local page and the notebook display."""

import base64
import hashlib
import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from sgs.base.text import escape_controls
from sgs.report import tables, terminal
from sgs.report.explanation import CUE_LEGEND, format_class
from sgs.report.marks import BoxMark, truncate_words
from sgs.report.overlay import COLOURS
from sgs.scoring.cue_specs import CUE_SPECS


@cache
def get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("sgs.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        bracketed=tables.format_interval,
        change=tables.classify_change,
        class_name=format_class,
        count="{:,}".format,
        statistics=tables.describe_statistics,
        matched_recall=tables.describe_matched_recall,
        metric=terminal.format_metric,
        p_value=tables.format_p_value,
        printable=escape_controls,
        prose=_format_note,
        signed=tables.format_signed,
        truncate_words=truncate_words,
    )
    environment.globals.update(
        box_mark=BoxMark, colours=COLOURS, cue_specs=CUE_SPECS, cue_legend=CUE_LEGEND
    )
    return environment


def load_script(name: str) -> dict[str, str]:
    """Return the template variables of an inline script: its source, and its hash for the CSP."""
    script = get_environment().get_template(name).render()
    digest = hashlib.sha256(script.encode()).digest()
    return {"script": script, "script_hash": base64.b64encode(digest).decode()}


def _format_note(text: str) -> Markup:
    """Escape `text`, and wrap its backtick spans in code elements."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(escape_controls(text)))))
