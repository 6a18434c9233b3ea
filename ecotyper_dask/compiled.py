"""Numba's options, set in one place."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def _compiler(**options: Any) -> Callable[[F], F]:
    def compile_lazily(function: F) -> F:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        with suppress(RuntimeError):  # No cache folder is writable: each process compiles.
            dispatcher.enable_caching()
        return cast(F, dispatcher)

    return compile_lazily


#: Strict IEEE arithmetic.
kernel = _compiler()
#: Lets sums be reordered, so that loops over genes use vector instructions.
reordering_kernel = _compiler(fastmath={"reassoc", "contract", "nsz"})
