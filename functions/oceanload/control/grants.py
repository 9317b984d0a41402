"""The rights that analysts, operators, the console and `sync_schedules` have on the control database."""

import re
from collections.abc import Callable, Mapping

import sqlalchemy as sa

from oceanload.control import connection_urls
from oceanload.control.tables import PARAMETER_TABLES, TABLES
from oceanload.runtime import references
from oceanload.runtime.errors import ParameterError

Rights = dict[str, str]
"""The privileges to grant, by table name."""
_EDIT = "SELECT, INSERT, UPDATE, DELETE"
_NO_SUCH_GRANT = (1141, 1147)


def _read_rights() -> Rights:
    """The right to read every table, except the column `connections.url`, which may hold a password."""
    visible = ", ".join(column for column in TABLES["connections"].columns if column != "url")
    return dict.fromkeys(TABLES, "SELECT") | {"connections": f"SELECT ({visible})"}


def _edit_rights() -> Rights:
    return _read_rights() | {name: _EDIT for name, spec in PARAMETER_TABLES.items() if spec.analysts_may_edit}


LOGINS: Mapping[str, Callable[[], Rights]] = {
    # The console may not write run state, because a task's stored step is SQL that the loader would run.
    "OCEANLOAD_CONSOLE_CONTROL_URL": lambda: (
        _edit_rights() | {"control_lock": "SELECT, UPDATE", connection_urls.VIEW: "SELECT"}
    ),
    "OCEANLOAD_SYNC_CONTROL_URL": lambda: {"schedules": "SELECT"},
    "OCEANLOAD_READER_CONTROL_URL": lambda: _read_rights() | {connection_urls.VIEW: "SELECT"},
}
"""The logins of two functions and of operators, by the setting that holds each one's URL."""


def analyst_grants(connection: sa.Connection, role: str) -> list[str]:
    """Statements that create the role if need be, and let it edit the analysts' tables and read the others."""
    _require_role(connection, role)
    quote = connection.dialect.identifier_preparer.quote_identifier
    if connection.dialect.name == "postgresql":
        creating = [] if _exists(connection, role) else [f"CREATE ROLE {quote(role)}"]
    else:
        creating = [f"CREATE ROLE IF NOT EXISTS {quote(role)}"]
    return creating + _grants(connection, quote(role), _edit_rights())


def create_login(connection: sa.Connection, setting: str, reference: str) -> str:
    """Creates or updates the user and password of the URL that one of `LOGINS` names. Returns the user."""
    try:
        url = sa.make_url(references.resolve(reference))
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("")
    user, password = url.username or "", url.password or ""
    if not user or not re.fullmatch(r"[A-Za-z0-9_.~-]{16,}", password):
        raise ParameterError(
            f"{setting} is not a database URL with a user and a password of 16 or more letters, digits, _, ., ~ or -."
        )
    if user == connection.engine.url.username:
        raise ParameterError(f"{setting} has the user that owns the control database.", "Give it a user of its own.")
    _require_role(connection, user)
    name = connection.dialect.identifier_preparer.quote_identifier(user)
    if connection.dialect.name == "postgresql":
        # The server is sent only a hash, since it may log the statement.
        client = connection.connection.driver_connection.pgconn  # type: ignore[union-attr]
        hashed = client.encrypt_password(password.encode(), user.encode(), b"scram-sha-256").decode()
        creating = [f"{'ALTER' if _exists(connection, user) else 'CREATE'} ROLE {name} LOGIN PASSWORD '{hashed}'"]
    else:
        creating = [f"{verb} {name} IDENTIFIED BY '{password}'" for verb in ("CREATE USER IF NOT EXISTS", "ALTER USER")]
    # Release 0.2.0 granted SELECT on every column of `connections`, so that grant is revoked.
    preparing = [connection_urls.view_statement(connection.dialect.name), f"REVOKE SELECT ON connections FROM {name}"]
    granting = _grants(connection, name, LOGINS[setting]() | {"alembic_version": "SELECT"})
    for statement in (*creating, *preparing, *granting):
        try:
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        except sa.exc.DBAPIError as error:
            if connection_urls.error_code(error.orig) not in _NO_SUCH_GRANT:
                raise
    return user


def _require_role(connection: sa.Connection, role: str) -> None:
    if connection.dialect.name == "sqlite":
        raise ParameterError("SQLite has no roles.", "Set OCEANLOAD_CONTROL_URL to a PostgreSQL or MySQL database.")
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,31}", role) or role == "public":
        raise ParameterError(
            f"{role!r} cannot be the role.", "Use up to 32 lower-case letters, digits and underscores."
        )


def _exists(connection: sa.Connection, role: str) -> bool:
    return bool(connection.scalar(sa.text("SELECT 1 FROM pg_roles WHERE rolname = :role"), {"role": role}))


def _grants(connection: sa.Connection, grantee: str, rights: Rights) -> list[str]:
    quote = connection.dialect.identifier_preparer.quote_identifier
    schema, entry = quote(connection.dialect.default_schema_name or ""), []
    if connection.dialect.name == "postgresql":
        database = quote(connection.scalar(sa.text("SELECT current_database()")))
        entry = [f"GRANT CONNECT ON DATABASE {database} TO {grantee}", f"GRANT USAGE ON SCHEMA {schema} TO {grantee}"]
    return entry + [f"GRANT {rights[name]} ON {schema}.{quote(name)} TO {grantee}" for name in sorted(rights)]
