"""The `ecotyper-dask` command: it parses, calls the Python function, and prints."""

import gc
import sys
from collections.abc import Sequence

import ecotyper_dask
from ecotyper_dask.cli.parser import build_parser
from ecotyper_dask.errors import InputError, RunError


def main(arguments: Sequence[str] | None = None) -> int:
    given = vars(build_parser().parse_args(arguments))
    command = given.pop("command")
    try:
        from ecotyper_dask.io.config import resolve

        settings = resolve(command.settings, given)
        if command.output and getattr(settings, "output", None) is None:
            given["output"] = command.output
        result = getattr(ecotyper_dask, command.function)(**given)
    except (InputError, RunError, OSError) as error:
        print(f"ecotyper-dask: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\necotyper-dask: interrupted. The same command resumes the run.", file=sys.stderr)
        return 130
    if not settings.quiet:
        print(result.to_string() if hasattr(result, "to_string") else result)
    return 0


def run() -> None:
    """The program's entry point."""
    # Imports make a million lasting objects, and collecting among them costs most of a second.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)
