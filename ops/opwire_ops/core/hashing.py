"""ND4J's hash of an op's name."""

_MASK = 2**64 - 1


def _table() -> list[int]:
    entries, x = [], 0x544B2FBACAAF1684
    for _ in range(256):
        for _ in range(31):
            x ^= x >> 7
            x ^= (x << 11) & _MASK
            x ^= x >> 10
        entries.append(x)
    return entries


_TABLE = _table()


def op_hash(name: str) -> int:
    h = 0xBB40E64DA205B064
    for byte in name.encode("utf-16-le"):
        h = (h * 7664345821815920749 & _MASK) ^ _TABLE[byte]
    return signed(h, 64)


def signed(value: int, bits: int) -> int:
    """The low `bits` of `value`, read as two's complement."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half
