"""The `ecotyper-dask` command: it parses, calls the Python function, and prints."""

import errno
import gc
import signal
import sys
from collections.abc import Sequence

import ecotyper_dask
from ecotyper_dask.cli.parser import build_parser
from ecotyper_dask.errors import InputError, RunError
from ecotyper_dask.options import as_list


def main(arguments: Sequence[str] | None = None) -> int:
    given = vars(build_parser().parse_args(arguments))
    command = given.pop("command")
    function = command.dry_run if given.pop("dry_run", False) else command.function
    try:
        from ecotyper_dask.io.config import resolve

        settings = resolve(command.settings, given)
        if command.output and getattr(settings, "output", None) is None:
            given["output"] = command.output.replace("RUN", str(as_list(given.get("runs"))[0]))
        result = getattr(ecotyper_dask, function)(**given)
    except (InputError, RunError, OSError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = ". Free some space, and the same command resumes the run." if full else ""
        print(f"ecotyper-dask: error: {error}{advice}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\necotyper-dask: interrupted. The same command resumes the run.", file=sys.stderr)
        return 130
    if not settings.quiet:
        print(result.to_string(max_rows=40) if hasattr(result, "to_string") else result)
    return 0


def run() -> None:
    """The program's entry point."""
    # Imports make a million lasting objects, and collecting among them costs most of a second.
    gc.set_threshold(1_000_000)
    # A scheduler's warning and a closed terminal end a run as Ctrl-C does, with its jobs cancelled.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    status = main()
    gc.freeze()
    sys.exit(status)
