"""The rules for the names of nodes, placeholders, stored tensors, saved graphs and tables."""

import re

from opwire_ops.core.errors import InvalidArgument, show

STORED_NAME = "[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"
TABLE_PREFIX = "tables/"  # with which a graph refers to an embedding table, as it does to a stored tensor

_is_stored_name = re.compile(STORED_NAME).fullmatch


def check_name(name: object) -> str:
    """Check and return the name of a placeholder, a node or an output."""
    if not isinstance(name, str) or not name or not name.isprintable():
        raise InvalidArgument(f"a name is printable text of one character or more, got {show(name)}")
    return name


def check_stored_name(name: object) -> str:
    """Check and return the name of a stored tensor, graph or table. It is safe in a URL and as a file name."""
    if not isinstance(name, str) or not _is_stored_name(name):
        raise InvalidArgument(
            f"{show(name)} cannot name a stored tensor, graph or table: a name is 1 to 128 of A-Z a-z 0-9 _ . - "
            "and starts with a letter or a digit"
        )
    return name


def check_reference(name: object) -> str:
    """Check and return the name of a stored tensor, or `TABLE_PREFIX` and the name of a table."""
    if isinstance(name, str) and (table := table_in(name)):
        return TABLE_PREFIX + check_stored_name(table)
    return check_stored_name(name)


def table_in(reference: str) -> str | None:
    """The name of the table that a graph's reference is to, or None if it is to a stored tensor."""
    return reference.removeprefix(TABLE_PREFIX) if reference.startswith(TABLE_PREFIX) else None
