"""Fuzz one of our parsers with atheris. Anything but an OpwireError is a finding, as is a crash or a hang.

Run from the repository's root: python -m tools.fuzz graph-json --seconds 300 --corpus FOLDER
The corpus grows from run to run. A finding is saved beside it, and `--replay FILE` shows it again.
"""

import argparse
import logging
import sys
import warnings
from functools import partial
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["opwire_ops", "opwire_app.api.schemas"], exclude=["opwire_ops.kernels"]):
    from tools.fuzz.mutation import mutate_values
    from tools.fuzz.seeds import seeds
    from tools.fuzz.targets import TARGETS, attempt

_HANG_SECONDS, _MOST_MIB, _LONGEST_INPUT = 10, 1024, 4096


def mutate(data: bytes, longest: int, seed: int) -> bytes:
    random = Random(seed)
    changed = mutate_values(data, random) if random.random() < 0.7 else None
    return changed if changed and len(changed) <= longest else atheris.Mutate(data, longest)


def fuzz(target: str, folder: Path, seconds: int) -> None:
    (corpus := folder / target).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = {
        "max_total_time": seconds,
        "timeout": _HANG_SECONDS,
        "rss_limit_mb": _MOST_MIB,
        "max_len": _LONGEST_INPUT,
        "artifact_prefix": f"{corpus}-",
        "print_final_stats": 1,
    }
    command = [sys.argv[0], str(corpus), *(f"-{name}={value}" for name, value in flags.items())]
    atheris.Setup(command, partial(attempt, TARGETS[target]), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--corpus", type=Path, default=Path(".fuzz"))
    parser.add_argument("--replay", type=Path)
    asked = parser.parse_args()
    logging.getLogger("opwire").setLevel(logging.ERROR)  # a replay warns of each damaged record
    warnings.simplefilter("ignore")
    if asked.replay:
        attempt(TARGETS[asked.target], asked.replay.read_bytes())
    else:
        fuzz(asked.target, asked.corpus, asked.seconds)
