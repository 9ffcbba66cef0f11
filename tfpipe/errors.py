"""The one error that users are meant to see, and the wording that its messages share."""

import contextlib
import difflib
import threading
import warnings
from collections.abc import Iterable, Iterator

_QUIET = threading.Lock()


class InputError(ValueError):
    """Wrong flags, model or data. The message is one line that names the cause."""


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name, and with all of them when they are few."""
    names = list(valid)
    nearest = difflib.get_close_matches(wrong, names, n=1)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return guess + (f" Valid: {', '.join(names)}." if len(names) <= 32 else "")


def brief(error: BaseException) -> str:
    """Another library's error on one line."""
    text = " ".join(str(getattr(error, "message", error)).split()) or type(error).__name__
    return text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"


def check_utf8(text: str) -> str:
    """A name in another encoding could not be written into results, or reach TensorFlow."""
    if not text.isascii() and text.encode(errors="replace").decode() != text:
        raise InputError(f"The name {text!a} is not UTF-8. Rename it.")
    return text


@contextlib.contextmanager
def recorded_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """None is shown. Threads that overlap in `catch_warnings` would leave them off for good."""
    with _QUIET, warnings.catch_warnings(record=True, action="always") as found:
        yield found
