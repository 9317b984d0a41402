"""`oceanload grants`."""

from typing import Annotated

import typer

from oceanload.cli._output import say
from oceanload.control.grants import analyst_grants
from oceanload.services import Services


def command(
    role: Annotated[str, typer.Argument(help="The database role. It is created if it does not exist.")],
    apply: Annotated[bool, typer.Option("--apply", help="Run the statements as well as printing them.")] = False,
) -> None:
    """Print the SQL that lets a role edit jobs and schedules, but not connections, flows or run state."""
    with Services().control.administering() as connection:
        statements = analyst_grants(connection, role)
        for statement in statements if apply else ():
            connection.exec_driver_sql(statement)
    say("\n".join(f"{statement};" for statement in statements))
