"""Probes that each try one dependency. A probe describes what it saw or raises, and leaves nothing behind."""

import secrets
from collections.abc import Sequence
from contextlib import closing

from oceanload.extract.connect import open_connection
from oceanload.model import types
from oceanload.model.catalog import Catalog
from oceanload.model.job import Job
from oceanload.model.names import DOCTOR
from oceanload.model.tables import Column
from oceanload.runtime import references
from oceanload.runtime.errors import OceanloadError
from oceanload.services import Services
from oceanload.sources.base import FileSource, Read
from oceanload.warehouse.base import Script, Warehouse
from oceanload.warehouse.dialect import Layout

_TIMEOUT_SECONDS = 60


def scratch_name() -> str:
    return f"{DOCTOR}{secrets.token_hex(6)}"


def execute(warehouse: Warehouse, *statements: str) -> None:
    warehouse.perform(scratch_name(), Script(statements))


def is_bigquery(services: Services) -> bool:
    return services.settings.warehouse.lower().startswith("bigquery://")


def control(services: Services) -> str:
    rows = len(services.catalog().tables["job_parameters"])
    with services.control.exclusive() as opened:
        return f"{opened.dialect}, up to date and writable. Jobs: {rows:,}."


def bucket(services: Services, location: str) -> str:
    opened, folder = services.bucket(location), scratch_name()
    with opened.create(f"{folder}/probe") as file:
        file.write(b"probe")
    try:
        opened.read(f"{folder}/probe")
    finally:
        opened.delete_folder(folder)
    return "wrote, read, listed and deleted a file."


def dataset(services: Services, name: str) -> str:
    warehouse, table = services.warehouse, f"{name}.{scratch_name()}"
    if is_bigquery(services):
        _require_dataset(warehouse, name)
    else:
        warehouse.ensure_dataset(table)
    create = warehouse.sql.create(table, (Column("id", types.INTEGER),), Layout())
    execute(warehouse, *create, f"DROP TABLE {warehouse.sql.table(table)}")
    return "created and dropped a table."


def _require_dataset(warehouse: Warehouse, name: str) -> None:
    """Raise if the dataset is missing. If the doctor created it as the user, the loader could not write to it."""
    from google.api_core.exceptions import NotFound

    from oceanload.runtime.google_clients import google_errors
    from oceanload.warehouse.bigquery import BigQuery

    assert isinstance(warehouse, BigQuery)
    with google_errors("BigQuery"):
        try:
            warehouse.client.get_dataset(f"{warehouse.project}.{name}", timeout=_TIMEOUT_SECONDS)
        except NotFound:
            raise OceanloadError(
                "it does not exist, and the loader's account cannot create datasets.",
                "Add it to `datasets` in Terraform.",
            ) from None


def connection(catalog: Catalog, name: str, users: Sequence[Job]) -> str:
    """Read from the connection once for each set of credentials that its jobs use."""
    url = catalog.row("connections", name, "connection").get("url") or ""
    if not users:
        return f"no enabled job reads it; {secret(url)}"
    jobs = {job.credentials: job for job in reversed(users)}.values()
    for job in jobs:
        with open_connection(catalog, name, job) as source:
            if isinstance(source, FileSource):
                return f"listed {job.source_table}. Files: {len(source.files(job.source_table)):,}."
            table = source.describe(job.source_table)
            with closing(source.read(Read(table, table.columns[:1], limit=1))) as batches:
                next(batches, None)
    return f"read {', '.join(job.source_table for job in jobs)}."


def secret(text: str) -> str:
    references.resolve(text)
    return "its secret can be read." if references.is_reference(text) else "it names no secret."


def workflow() -> str:
    from google.api_core.exceptions import from_http_response

    from oceanload.operate.schedules.cloud import Deployment
    from oceanload.runtime.google_clients import google_errors, rest_session

    deployment = Deployment.from_env()
    name = f"{deployment.location}/workflows/{deployment.workflow}"
    with google_errors("Workflows"):
        session, endpoint = rest_session("WORKFLOWS", "https://workflows.googleapis.com")
        answer = session.get(f"{endpoint}/v1/{name}", timeout=_TIMEOUT_SECONDS)
        if not answer.ok:
            raise from_http_response(answer)
    if (state := answer.json().get("state")) != "ACTIVE":
        raise OceanloadError(f"{name} is {state}.")
    return f"{name} is active."


def schedules(services: Services) -> str:
    from oceanload.operate.schedules.cloud import Deployment
    from oceanload.operate.schedules.sync import sync

    outcome = sync(services.control, Deployment.from_env(), dry_run=True)
    outcome.raise_problems()
    if outcome.changes:
        due = ", ".join(f"{change.action} {change.schedule}" for change in outcome.changes)
        raise OceanloadError(
            f"Cloud Scheduler is behind the schedules table ({due}). If it still is in five minutes, read the log of "
            "sync_schedules."
        )
    return "Cloud Scheduler matches the schedules table."
