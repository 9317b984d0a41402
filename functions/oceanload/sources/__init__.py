"""Sources, by the scheme of their URL. Any scheme not listed is left to SQLAlchemy."""

import re
from functools import partial
from importlib import import_module
from typing import Any

from oceanload.model.job import Job
from oceanload.runtime import references
from oceanload.runtime.errors import ParameterError
from oceanload.sources.base import Source
from oceanload.sources.sap.catalog import is_known
from oceanload.sources.sap.client import take_client
from oceanload.sources.sql.source import SqlSource

_ADAPTERS = {
    "postgresql": "postgres.source.PostgresSource",
    "postgres": "postgres.source.PostgresSource",
    "sqlite": "sqlite.SqliteSource",
    "mysql": "mysql.MysqlSource",
    "mariadb": "mysql.MysqlSource",
    "sap-rfc": "sap_rfc.RfcSource",
    "odata": "odata.ODataSource",
    "file": "files.FolderSource",
    "gs": "files.FolderSource",
    "s3": "files.FolderSource",
    "sftp": "files.FolderSource",
    "python": "python.PythonSource",
    "doctor": "built_in.BuiltInSource",
}
"""Each scheme's `module.Class` in this package. A module is imported only when a connection uses it."""
_FOR_ACTIONS = ("http://", "https://", "smtp://", "smtps://")
"""Alerts and flow steps use connections with these schemes. They are not sources."""


def require_supported(url: str) -> None:
    """Raises if no adapter could open the url. The check makes no connection and imports no plugin."""
    if url.lower().startswith(f"{references.WITHHELD}:"):
        raise ParameterError("the url was exported by a login that may not read it.", "Write it in full.")
    if references.is_reference(url) or url.lower().startswith(_FOR_ACTIONS):
        return
    kind = _kind(url)
    if kind == "sftp":
        from oceanload.storage.sftp_url import parse_sftp_url

        parse_sftp_url(url)
    elif kind == "python":
        from oceanload.sources.python.plugin import parse_python_url

        parse_python_url(url)


def _kind(url: str) -> str:
    """The URL's scheme without its driver."""
    found = re.match(r"([a-z][\w.-]*)(\+[\w.+-]+)?://", url.lower())
    if found and found[1] in _ADAPTERS:
        return found[1]
    from oceanload.sources.cursor.flavours import FLAVOURS

    if found and (found[1] in FLAVOURS or _has_dialect(found[1], found[2] or "")):
        return found[1]
    kinds = ", ".join(f"{kind}://" for kind in sorted({*_ADAPTERS, *FLAVOURS} - {"postgres", "doctor"}))
    cause = f"{found[1]}:// is not a known kind of source" if found else "the connection's url is not a URL"
    raise ParameterError(
        f"{cause}. The kinds are {kinds}, and any database whose SQLAlchemy dialect is installed.", "Fix connections."
    )


def _has_dialect(kind: str, driver: str) -> bool:
    from sqlalchemy import dialects, exc

    try:
        dialects.registry.load(kind + driver.replace("+", "."))
    except exc.NoSuchModuleError:
        return False
    except ImportError:
        pass  # The dialect is installed, and opening it names what it lacks.
    return True


def open_source(url: str, job: Job) -> Source:
    kind = _kind(url)
    if kind == "odata" and job.custom_properties.get("tcurx"):
        raise ParameterError(
            "tcurx does not apply to OData: SAP Gateway has already shifted the amounts, and a second shift would make "
            "them wrong.",
            "Take tcurx out of custom_properties.",
            parameter="custom_properties",
        )
    module, _, name = _ADAPTERS.get(kind, "cursor.CursorSource").rpartition(".")
    adapter = getattr(import_module(f"{__name__}.{module}"), name)
    if job.source_query and not issubclass(adapter, SqlSource):
        raise ParameterError(
            f"a {kind}:// connection runs no SQL, so it cannot take a source_query.",
            "Use source_table, with filter and columns.",
            parameter="source_query",
        )
    source: Source = _open_database(adapter, kind, url, job) if issubclass(adapter, SqlSource) else adapter(url, job)
    if module in ("files", "python") and "sap_client" in job.custom_properties:
        raise ParameterError(
            "sap_client does not apply to files or functions.",
            "Write MANDT = '100' in filter instead.",
            parameter="filter",
        )
    if job.custom_properties.get("tcurx"):
        from oceanload.sources.sap.currencies import with_shifted_amounts

        return with_shifted_amounts(source, job, partial(open_source, url))
    return source


def _open_database(adapter: Any, kind: str, url: str, job: Job) -> Source:
    url, client = take_client(url, job)
    if client or kind == "hana" or is_known(job.source_table):
        from oceanload.sources.sap.database import with_sap

        return with_sap(adapter)(url, job, client)
    source: Source = adapter(url, job)
    return source
