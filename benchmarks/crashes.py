"""kill -9 a server under four writers, round after round, and check that no write is lost or torn.

Run from the repository's root: python -m benchmarks.crashes --rounds 200
Half of the rounds have a server of one worker, and half a server of two. $TMPDIR chooses the store's disk.
"""

import argparse

from benchmarks.timing import print_heading, print_row
from tests.support.crashes import crash

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    half = asked.rounds // 2
    figures = crash(half, asked.seed, workers=1) + crash(asked.rounds - half, asked.seed, workers=2)
    print_heading("with nothing lost or torn", "count")
    for name, count in sorted(figures.items()):
        print_row(name, str(count))
