"""`hash_keys`."""

import numpy as np
import pandas as pd
import pytest
import xxhash

import opwire as ow

WORDS = ["ann", "Zoë", "a\0", "映画", "a"]


def test_it_is_xxh3_of_the_utf8():
    assert ow.hash_keys([""]).tolist() == [0x2D06800538D394C2]  # from xxHash's own test vectors
    keys = ow.hash_keys(WORDS)
    assert keys.dtype == np.int64
    assert keys.min() < 0
    assert [key.to_bytes(8, signed=True) for key in keys.tolist()] == [xxhash.xxh3_64_digest(x.encode()) for x in WORDS]


def test_any_collection_keeps_its_shape():
    keys = ow.hash_keys(WORDS).tolist()
    for strings in (
        tuple(WORDS),
        iter(WORDS),
        dict.fromkeys(WORDS),
        pd.Series(WORDS),
        pd.Series(WORDS, dtype="category"),
    ):
        assert ow.hash_keys(strings).tolist() == keys
    assert ow.hash_keys(np.array([["ann", "Zoë"], ["ann", "映画"]]).T).tolist() == [[keys[0]] * 2, [keys[1], keys[3]]]
    assert ({ow.hash_keys("ann")}, ow.hash_keys([]).shape) == ({keys[0]}, (0,))


@pytest.mark.parametrize(
    ("strings", "message"),
    [
        ([1, 2], "got 1; an integer is a key as it is"),
        (pd.Series(["ann", None]), "got nan$"),
        (b"ann", "got b'ann'$"),
        ([["a"], ["b", "c"]], "ragged"),
        (["\ud800"], "has no UTF-8"),
    ],
)
def test_what_is_not_text_is_refused(strings, message):
    with pytest.raises(ow.OpwireError, match=message):
        ow.hash_keys(strings)
