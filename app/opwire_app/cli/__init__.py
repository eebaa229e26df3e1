"""The `opwire` command. Each subcommand has a module, which imports what is slow to load only when it runs."""

import os
import sys
from typing import Annotated

import typer

from opwire_app import VERSION
from opwire_app.cli import backup, check, get, importing, ls, ops, put, restore, rm, run, serve
from opwire_ops.core.errors import OpwireError
from opwire_ops.graph.plugins import load_plugins

_PASS_UNKNOWN_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True}

app = typer.Typer(
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings=_PASS_UNKNOWN_OPTIONS, add_help_option=False)(serve.serve)
app.command()(ops.ops)
app.command(context_settings=_PASS_UNKNOWN_OPTIONS)(run.run)
app.command()(put.put)
app.command()(get.get)
app.command()(ls.ls)
app.command()(rm.rm)
app.command()(backup.backup)
app.command()(restore.restore)
app.command()(check.check)
app.command("import")(importing.import_model)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """ND4J's tensor ops as a service."""
    if version:
        print(f"opwire {VERSION}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
    elif context.invoked_subcommand in ("ops", "run"):
        load_plugins(os.environ.get("OPWIRE_PLUGINS", "").replace(",", " ").split())


def main() -> None:
    """Run the command, and exit. A user's mistake is one line on stderr."""
    try:
        sys.exit(app(prog_name="opwire", standalone_mode=False))
    except OpwireError as error:
        sys.exit(f"opwire: {error}")
    except typer.TyperException as error:
        print(f"opwire: {error.format_message().rstrip('.')} (see opwire --help)", file=sys.stderr)
        sys.exit(2)
