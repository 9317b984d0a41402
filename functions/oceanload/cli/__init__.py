"""The command line.

Each public module here is the command of the same name. It defines either a function `command`, or a Typer `app` with
subcommands.
"""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

# Importing a command makes its name an attribute of this package, so no other name here may be a command's.
from oceanload.runtime import errors

COMMANDS = [module.name for module in iter_modules(__path__) if not module.name.startswith("_")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"oceanload {version('oceanload')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def application(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Loads SAP tables, databases and files into a warehouse, from a parameter table.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for name in names:
        module = import_module(f"{__name__}.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(module.command)
    return app


@contextmanager
def _importing() -> Iterator[None]:
    """Imports create many long-lived objects. Scanning them for garbage takes a fifth of a small run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


def main() -> None:
    """Run the command line. To start quickly, import only the command that was asked for."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    asked = [name for name in sys.argv[1:2] if name in COMMANDS]
    try:
        with _importing():
            app = application(asked or ([] if sys.argv[1:] == ["--version"] else COMMANDS))
        app(prog_name="oceanload")
    except Exception as error:
        if os.environ.get("OCEANLOAD_DEBUG"):
            raise
        print(f"error: {errors.explain(error)}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, errors.OceanloadError) else 1)


def script() -> None:
    """The installed command. Once the exit handlers have run, it ends without freeing the interpreter's objects."""
    statuses: list[int] = []

    # Handlers run in reverse order, so this one is the last.
    @atexit.register
    def leave() -> None:
        for status in statuses:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    try:
        main()
    except SystemExit as ending:
        if isinstance(ending.code, int):
            statuses.append(ending.code)
        raise
