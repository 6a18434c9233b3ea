"""The errors that users can act on, and the pieces their messages are made of."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class InputError(ValueError):
    """Bad input. The message names the file or option, the cause and the fix."""


class RunError(RuntimeError):
    """The input was fine but the run could not go on, and can be resumed."""


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names, quoted."""
    shown = [repr(str(name)[:80]) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "") if shown else "none"


def nearest(name: str, valid: Iterable[object]) -> str:
    """A sentence offering the valid name closest to a misspelt one, or else all of them."""
    names = [str(item) for item in valid]
    close = difflib.get_close_matches(name[:200], names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"The choices are {some(names, 30)}."


@contextmanager
def reading(name: object, form: str) -> Iterator[None]:
    """Report whatever a library raises on a user's file as one error that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError as error:
        lacking = error.filename or "its description"
        raise InputError(f"{name}: cannot be read as {form}, as {lacking} is missing.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name}: not UTF-8 text. Save it with UTF-8 encoding or, if it is compressed or of "
            "another format, give it the matching extension."
        ) from error
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{name}: cannot be read as {form} ({cause}). "
            "Check that the file is complete and is what its name says."
        ) from error
