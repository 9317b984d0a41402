"""Hides the passwords in `connections.url` from every login but the loader's. Other logins read a view instead."""

from oceanload.control.connection import Connection
from oceanload.control.tables.parameters import connections
from oceanload.runtime.references import WITHHELD
from oceanload.runtime.secrets import PLUGIN_SECRET_WORDS, SECRET_OPTIONS

VIEW = "connections_without_secrets"
_REFERENCE = "(env|gcp-secret|aws-secret)"
# The path of a webhook is its password.
_SECRET = f"^https?:|://[^/:]*:[^@]*@|({SECRET_OPTIONS})=|^python:[^?]*[?]([^&]*&)*[^&=]*({PLUGIN_SECRET_WORDS})[^&=]*="
_DENIED = ("42501", 1142, 1143)
"""PostgreSQL's SQLSTATE, and MySQL's codes for a table and a column."""


def view_statement(dialect: str) -> str:
    """Returns the SQL that creates the view.

    The view shows a secret reference, and a URL whose secrets are all references. Any other URL is withheld.
    """
    matches, everywhere = ("~", ", 'g'") if dialect == "postgresql" else ("REGEXP", "")
    url = "LOWER(TRIM(url))"
    literal_part = f"REGEXP_REPLACE({url}, '[:=]{_REFERENCE}(:|%3a)[^@&]*', ''{everywhere})"
    is_plain = f"{url} {matches} '^[a-z0-9+.-]+://' AND NOT ({literal_part} {matches} '{_SECRET}')"
    shown = (
        f"CASE WHEN COALESCE({url}, '') = '' OR {url} {matches} '^{_REFERENCE}:' OR ({is_plain}) THEN url "
        f"ELSE CONCAT('{WITHHELD}:', name) END AS url"
    )
    columns = ", ".join(shown if name == "url" else name for name in connections.columns)
    return f"CREATE OR REPLACE VIEW {VIEW} AS SELECT {columns} FROM connections"


def readable_connections(connection: Connection) -> str:
    """Returns the name of the table `connections` if this login may read its URLs, and otherwise that of the view."""
    if VIEW not in connection.memory:
        connection.memory[VIEW] = connection.dialect != "sqlite" and _is_denied(connection)
    return VIEW if connection.memory[VIEW] else connections.name


def _is_denied(connection: Connection) -> bool:
    connection.execute("SAVEPOINT trial")
    try:
        connection.rows("SELECT url FROM connections LIMIT 0")
    except connection.driver.Error as error:
        if error_code(error) not in _DENIED:
            raise
        connection.execute("ROLLBACK TO SAVEPOINT trial")
        return True
    return False


def error_code(error: BaseException | None) -> object:
    """PostgreSQL's SQLSTATE, or MySQL's number, of a driver's error."""
    first = next(iter(getattr(error, "args", ())), None)
    return first if isinstance(first, int) else getattr(error, "sqlstate", None)
