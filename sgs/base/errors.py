"""InputError, which commands print without a traceback, and helpers that build its messages."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

MAX_PROBLEMS_SHOWN = 20
MIN_TYPO_RATIO = 0.75  # With at most one character added and one removed.
MIN_CLOSE_RATIO = 0.85


class InputError(Exception):
    """Invalid input. The message names the value and the fix."""

    problems: Sequence[str] = ()


@contextmanager
def collect_errors(problems: list[str]) -> Iterator[None]:
    """Add the block's InputError to `problems`, so that later checks still run."""
    try:
        yield
    except InputError as error:
        problems.extend(error.problems or [str(error)])


def raise_problems(problems: Sequence[str]) -> None:
    """Raise one InputError that lists `problems`, unless `problems` is empty."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        lines = [f"- {problem}" for problem in problems[:MAX_PROBLEMS_SHOWN]]
        if hidden_count := len(problems) - len(lines):
            lines.append(f"... and {hidden_count:,} more")
        error = InputError("\n".join([f"{len(problems):,} problems:", *lines]))
        error.problems = problems
        raise error


def find_close_name(name: str, known: Iterable[str]) -> str | None:
    """Return the `known` name that `name` misspells, or the only one that ends in `_name`."""
    name, names = name.lower(), {other.lower(): other for other in sorted(known)}
    for other in difflib.get_close_matches(name, names, cutoff=MIN_TYPO_RATIO):
        removed, added = Counter(name) - Counter(other), Counter(other) - Counter(name)
        is_typo = removed.total() <= 1 and added.total() <= 1
        if is_typo or difflib.SequenceMatcher(None, name, other).ratio() >= MIN_CLOSE_RATIO:
            return names[other]
    suffix_matches = [names[other] for other in names if other.endswith(f"_{name}")]
    return suffix_matches[0] if len(suffix_matches) == 1 else None


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the `known` name closest to `name`, or lists them all."""
    names = sorted(known)
    match = find_close_name(name, names)
    return f"Did you mean {match!r}?" if match else f"Choose from: {', '.join(names)}."
