"""The fuzzers' targets, without atheris, so that they keep up with the code that they call."""

from contextlib import suppress
from random import Random

import pytest

from opwire_ops.core.errors import OpwireError
from tools.fuzz.mutation import mutate_values
from tools.fuzz.seeds import seeds
from tools.fuzz.targets import TARGETS, attempt


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_most_seeds_are_accepted_and_their_mutations_do_no_harm(name):
    target, random, accepted = TARGETS[name], Random(0), 0
    for seed in (corpus := seeds(name)):
        with suppress(OpwireError):
            target(seed)
            accepted += 1
        for _ in range(3):
            attempt(target, mutate_values(seed, random) or seed[: random.randrange(len(seed))])
    assert accepted > 0.8 * len(corpus)
