"""The Matplotlib style that all charts share."""

from typing import Any

ROUND_STEPS = (1, 2, 5, 10)
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.titley": 1.0,  # A fixed position avoids measuring every label.
    "legend.frameon": False,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # Publishers reject the default Type 3 fonts.
    "text.parse_math": False,  # Cue names are the user's text.
    "text.usetex": False,
}
