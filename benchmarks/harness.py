"""What the benchmarks share: a work folder, the peer, and a timer that watches memory."""

import compileall
import os
import platform
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil

WORK = Path(os.environ.get("ECOTYPER_DASK_WORK", Path(__file__).parent / "work"))
THREADS = 2
sys.path.append(str(Path(__file__).parents[1] / "tests"))  # For its simulations.
OURS = [sys.executable, "-m", "ecotyper_dask"]
# Each side runs THREADS tasks at once, and more BLAS threads than that only slow the peer down.
_ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")} | {
    "OPENBLAS_NUM_THREADS": "1"
}


class Timing(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory of all its processes together

    def __str__(self):
        if self.seconds == float("inf"):
            return f"stopped at {self.gigabytes:.2f} GB"
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def data():
    if "ECOTYPER_DASK_DATA" not in os.environ:
        sys.exit("Set ECOTYPER_DASK_DATA to the folder of reference data.")
    return Path(os.environ["ECOTYPER_DASK_DATA"]).resolve()


def fresh(name):
    """A path in the work folder with nothing at it."""
    WORK.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def installed(*packages):
    """The programs' folder of a peer's own environment."""
    folder = WORK / packages[0].partition("=")[0]
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True)
        (folder / "installed").touch()
    return folder / "bin"


def peer():
    return [installed("ecotyper-py==0.1.0") / "ecotyper-py"]


def _resident(process):
    try:
        return sum(p.memory_info().rss for p in [process, *process.children(recursive=True)])
    except psutil.Error:
        return 0


def timed(*command, limit=None, more=None):
    """Run a command. One that passes `limit` seconds is stopped, and counts as infinite."""
    WORK.mkdir(parents=True, exist_ok=True)
    with (WORK / "last.log").open("w") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(
            list(map(str, command)), env=_ENVIRONMENT | (more or {}), stdout=log, stderr=log
        )
        while process.poll() is None:
            peak = max(peak, _resident(process))
            if limit and time.perf_counter() - start > limit:
                for own in [*process.children(recursive=True), process]:
                    own.kill()
                process.wait()
                return Timing(float("inf"), peak / 1e9)
            time.sleep(0.03)
    if process.returncode:
        sys.exit(f"{command} failed:\n{(WORK / 'last.log').read_text()}")
    return Timing(time.perf_counter() - start, peak / 1e9)


def ours(*arguments):
    """Time one of our commands from scratch, with no figures."""
    return timed(*OURS, *arguments, "-o", fresh("ours"), "-t", THREADS, "--no-figures")


def warm(run, *arguments):
    """The median of three runs, after one that caches any compiled code."""
    run(*arguments)
    return sorted(run(*arguments) for _ in range(3))[1]


def compare(title, our_arguments, peer_arguments):
    """Print the ratio of the peer's faster mode to our median of three, compiled code cached."""
    own, best = warm(ours, *our_arguments), None
    for mode in (["--fast"], []):
        command = [*peer(), *peer_arguments, "-o", fresh("theirs"), "-t", THREADS, *mode]
        timing = timed(*command, limit=best and best.seconds)
        print(
            f"  peer {'fast' if mode else 'exact'}: {timing if timing.seconds < 1e9 else 'slower'}"
        )
        best = min(best or timing, timing)
    print(f"{title}: {best.seconds / own.seconds:.1f}× (ours {own}; peer {best})", flush=True)


def write_text(adata, name):
    """The matrix and annotation files that both programs read."""
    matrix, annotation = WORK / f"{name}.txt", WORK / f"{name}_annotation.txt"
    WORK.mkdir(parents=True, exist_ok=True)
    by_gene = adata.X.T.tocsr()
    with matrix.open("w") as file:
        print("Gene", *adata.obs_names, sep="\t", file=file)
        for gene, row in zip(adata.var_names, by_gene, strict=True):
            file.write("\t".join([gene, *map(str, row.toarray()[0].astype(int).tolist())]) + "\n")
    adata.obs.rename_axis("ID").to_csv(annotation, sep="\t")
    return matrix, annotation


def describe_machine():
    # pip compiled the peers' bytecode, and an editable install may have none.
    compileall.compile_dir(Path(find_spec("ecotyper_dask").origin).parent, quiet=1)
    from numba.core.codegen import ll

    print(
        f"{ll.get_host_cpu_name()}, {THREADS} of {os.cpu_count()} cores, Python"
        f" {platform.python_version()}"
    )


def run_parts(*parts):
    """Run the parts that the command line names, or else all."""
    describe_machine()
    WORK.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or [part.__name__ for part in parts]:
        {part.__name__: part for part in parts}[name]()
