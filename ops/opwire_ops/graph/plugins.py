"""Loading the modules that define users' ops."""

from collections.abc import Iterable
from importlib import import_module
from importlib.metadata import entry_points

from opwire_ops.core.errors import InvalidArgument, show


def load_plugins(modules: Iterable[str] = ()) -> None:
    """Import the installed `opwire.ops` entry points, and then the named modules. A second call does no harm.

    Args:
        modules: The names of modules that define ops, such as `my_ops`.

    Raises:
        InvalidArgument: A plugin failed to load. The message is one line, and the cause has the traceback.
    """
    installed = sorted(point.module for point in entry_points(group="opwire.ops"))
    for module in (*installed, *modules):
        try:
            import_module(module)
        except (Exception, SystemExit) as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            raise InvalidArgument(f"the plugin {show(module)} failed to load: {reason}") from error
