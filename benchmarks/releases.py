"""Compare this tree's SDK and server with those of an earlier commit, in turns. Linux only.

Run from the repository's root: python -m benchmarks.releases COMMIT
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial

from benchmarks.timing import median_milliseconds, print_heading, print_row
from tests.support.servers import Server, environment

# Each tensor's bytes, and the rounds and the calls in a round that time it.
SIZES = {"64 B": (64, 31, 50), "1 MiB": (2**20, 31, 10), "32 MiB": (2**25, 31, 1)}

_CALLER = """
import functools, sys, numpy, opwire
client, ones = opwire.Client(sys.argv[1]), functools.cache(lambda size, _: numpy.ones(size // 4, numpy.float32))
for line in sys.stdin:
    size, calls = map(int, line.split())
    for _ in range(calls):
        total = client.run(opwire.MergeAddOp(ones(size, "a"), ones(size, "b")))
    print(total[-1], flush=True)
"""


class Release:
    """A server, and a process that calls it with the SDK of the same tree."""

    def __init__(self, stack: ExitStack, **variables: str) -> None:
        self.server = stack.enter_context(Server(**variables))
        command, pipe = [sys.executable, "-c", _CALLER, self.server.url], subprocess.PIPE
        caller = subprocess.Popen(command, env=environment(**variables), stdin=pipe, stdout=pipe, text=True)
        self._caller = stack.enter_context(caller)

    def call(self, size: int, calls: int) -> None:
        print(size, calls, file=self._caller.stdin, flush=True)
        assert float(self._caller.stdout.readline()) == 2


def _start_a_server(**variables: str) -> None:
    with Server(**variables):
        pass


def _run_python(source: str, **variables: str) -> None:
    subprocess.run([sys.executable, "-c", source], env=environment(**variables), check=True)


STARTS = {
    "`import opwire`": partial(_run_python, "import opwire"),
    "`from opwire import Client`": partial(_run_python, "from opwire import Client"),
    "a server, to ready, with a full kernel cache": _start_a_server,
}


def round_trips(commit: str, roots: str) -> None:
    with ExitStack() as releases:
        both = {"now": Release(releases), "then": Release(releases, PYTHONPATH=roots)}
        print_heading("mergeadd of two float32 tensors", "now", commit, "ratio", "rise in server memory: now", commit)
        for label, (size, rounds, calls) in SIZES.items():
            times = median_milliseconds({name: partial(x.call, size, calls) for name, x in both.items()}, rounds)
            rises = [f"{x.server.peak_growth(partial(x.call, size, 1))[1] / 2**20:.0f} MiB" for x in both.values()]
            now, then = times["now"] / calls, times["then"] / calls
            print_row(f"{label} each", f"{now:.3g} ms", f"{then:.3g} ms", f"{now / then:.2f}x", *rises)


def starts(commit: str, roots: str) -> None:
    print_heading("a new process", "now", commit, "ratio")
    for label, start in STARTS.items():
        times = median_milliseconds({"now": start, "then": partial(start, PYTHONPATH=roots)}, rounds=5)
        now, then = times["now"] / 1000, times["then"] / 1000
        print_row(label, f"{now:.2f} s", f"{then:.2f} s", f"{now / then:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    commit = parser.parse_args().commit
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or the earlier tree would be compiled at every start
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["tar", "-x", "-C", tree], input=subprocess.check_output(["git", "archive", commit]), check=True)
        roots = os.pathsep.join(f"{tree}/{root}" for root in ("app", "client", "ops"))
        round_trips(commit, roots)
        starts(commit, roots)
