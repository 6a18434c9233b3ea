"""Numba's options, and where it keeps compiled code, set in one place."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import platformdirs
from numba.core.codegen import get_host_cpu_features

from ecotyper_dask.version import __version__

F = TypeVar("F", bound=Callable[..., Any])


def _cache_folder() -> str:
    """One for each user, release and kind of processor.

    Numba numbers its files as they arrive, so two kinds of node that compile into one shared folder
    at the same moment could each be handed the other's machine code.
    """
    base = numba.config.CACHE_DIR or platformdirs.user_cache_dir()
    processor = f"{llvm.get_host_cpu_name()}-{zlib.crc32(get_host_cpu_features().encode()):x}"
    return f"{base}/ecotyper-dask/{__version__}-{numba.__version__}-{processor}"


_CACHE = _cache_folder()


def _compiler(**options: Any) -> Callable[[F], F]:
    def compile_lazily(function: F) -> F:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE
        with suppress(RuntimeError):  # No cache folder is writable: each process compiles.
            dispatcher.enable_caching()
        numba.config.CACHE_DIR = theirs
        return cast(F, dispatcher)

    return compile_lazily


#: Strict IEEE arithmetic.
kernel = _compiler()
#: Lets sums be reordered, so that loops over genes use vector instructions.
reordering_kernel = _compiler(fastmath={"reassoc", "contract", "nsz"})
