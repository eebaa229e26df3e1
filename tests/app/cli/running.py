"""What the tests of the command share."""

from pathlib import Path


class Refused(Exception):
    """The command exited with status 1. The arguments are its line of complaint, and what it printed before."""


def files():
    return sorted(map(str, Path().rglob("*")))
