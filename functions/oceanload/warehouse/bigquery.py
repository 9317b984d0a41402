"""BigQuery as the warehouse."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, urlsplit

from google.api_core.exceptions import Conflict, Forbidden, GoogleAPICallError, NotFound
from google.cloud import bigquery

from oceanload.model.names import WATERMARKS
from oceanload.model.tables import Column
from oceanload.runtime import log
from oceanload.runtime.errors import OceanloadError, ParameterError, Unavailable
from oceanload.runtime.google_clients import client_arguments, google_errors
from oceanload.warehouse import billing
from oceanload.warehouse.base import JobFailed, JobResult, LoadFiles, Obstacle, Script, Stored, Work
from oceanload.warehouse.bigquery_sql import MAX_DESCRIPTION, BigQuerySql, combine_alterations, data_type
from oceanload.warehouse.dialect import Dialect, Layout
from oceanload.warehouse.row_policies import RowPolicy

if TYPE_CHECKING:
    import pyarrow as pa

# The client's own defaults, ten minutes of retries and no timeout, would use up a function call.
_RETRY_OPTIONS: dict[str, Any] = {"retry": bigquery.DEFAULT_RETRY.with_timeout(120), "timeout": 60}
_TRANSIENT = {"backendError", "internalError", "rateLimitExceeded", "stopped"}
_TRANSIENT |= {"jobBackendError", "jobInternalError", "jobRateLimitExceeded"}
_ABANDONED = "oceanload abandoned this job"
# Contention has no reason code of its own, and a script reports a rate limit as an invalid query.
_TRANSIENT_TEXT = re.compile(
    f"Could not serialize access|due to concurrent update|Too many DML|Exceeded rate limits|{_ABANDONED}"
)
_OVER_THE_CAP = re.compile("bytesBilledLimitExceeded|exceeded limit for bytes billed")
_CANCEL_SECONDS = 300
_COLUMN_POLICIES = ("policyTags", "dataPolicies")
MAX_QUERY_CHARACTERS = 1_024_000


class BigQuery:
    """Opened with `bigquery://PROJECT`, or with `?location=EU` added. By default jobs run where the STG dataset is."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if not re.fullmatch(r"[a-z][a-z0-9.:-]+", parts.netloc) or parts.path.strip("/"):
            raise ParameterError("OCEANLOAD_WAREHOUSE is not like bigquery://my-project?location=EU.")
        self.project = parts.netloc
        self.sql: Dialect = BigQuerySql(self.project)
        self._location = parse_qs(parts.query).get("location", [None])[0]
        with google_errors("BigQuery"):
            self.client = bigquery.Client(self.project, location=self._location, **client_arguments("BIGQUERY"))

    def connect_early(self) -> None:
        """BigQuery has no connection."""

    def session(self) -> AbstractContextManager[object]:
        return nullcontext()

    def describe(self, table: str) -> Stored | None:
        found = self._table(table)
        return _stored(table, found) if found else None

    def version(self, stored: Stored) -> str:
        return stored.modified

    def epoch(self) -> str:
        return ""

    def drop(self, tables: Sequence[str]) -> None:
        with google_errors("BigQuery"):
            for table in tables:
                self.client.delete_table(f"{self.project}.{table}", not_found_ok=True, **_RETRY_OPTIONS)

    def tables(self, dataset: str) -> list[str]:
        with google_errors("BigQuery"), suppress(NotFound):
            found = self.client.list_tables(f"{self.project}.{dataset}", **_RETRY_OPTIONS)
            return [f"{dataset}.{table.table_id}" for table in found]
        return []

    def documented(self, stored: Stored) -> Stored:
        return stored

    def row_policies(self, table: str) -> tuple[RowPolicy, ...]:
        dataset, name = table.split(".")
        path = f"/projects/{self.project}/datasets/{dataset}/tables/{name}/rowAccessPolicies"
        policies, page = [], dict[str, Any]()
        with google_errors("BigQuery"), suppress(NotFound):
            try:
                while not page or page.get("nextPageToken"):
                    token = {"pageToken": page["nextPageToken"]} if page else {}
                    page = {"rowAccessPolicies": []} | self._request("GET", path, query_params=token)
                    policies += [self._row_policy(path, each) for each in page["rowAccessPolicies"]]
            except Forbidden:
                self._require_no_row_policies(table)
        return tuple(policies)

    def _row_policy(self, path: str, listed: Mapping[str, Any]) -> RowPolicy:
        name = listed["rowAccessPolicyReference"]["policyId"]
        bindings = self._request("POST", f"{path}/{name}:getIamPolicy", data={}).get("bindings", ())
        return RowPolicy(name, listed["filterPredicate"], frozenset(m for each in bindings for m in each["members"]))

    def _require_no_row_policies(self, table: str) -> None:
        """Raises if the table has row access policies that this account cannot list.

        A data editor may not list policies, but the statistics of a free query say whether there are any.
        """
        job = self.client.query(f"SELECT 1 FROM {self.sql.table(table)} LIMIT 0", _query_config(), **_RETRY_OPTIONS)
        job.result()
        statistics = self._request("GET", job.path, query_params={"location": job.location})["statistics"]
        if statistics.get("rowLevelSecurityStatistics", {}).get("rowLevelSecurityApplied"):
            raise OceanloadError(
                f"{table} has row access policies that this account may not read, so copies of its rows could not be "
                "protected.",
                "Grant the account the policy keeper role that Terraform creates, or roles/bigquery.dataOwner.",
            )

    def _request(self, method: str, path: str, **more: Any) -> Any:
        """Calls a part of the API that the client has no method for."""
        return self.client._call_api(
            _RETRY_OPTIONS["retry"], method=method, path=path, timeout=_RETRY_OPTIONS["timeout"], **more
        )

    def copy_column_policies(self, source: Stored, table: str) -> None:
        found = self._table(table) if source.protected else None
        if found is None:
            return
        held = [field.to_api_repr() for field in found.schema]
        fields = {field["name"].lower(): field for field in held}
        for column in source.columns:
            if policies := source.column_policies.get(name := column.name.lower()):
                fields[name] = {**fields.get(name, {"name": column.name, "type": column.native}), **policies}
        if list(fields.values()) != held:
            found.schema = list(fields.values())
            with google_errors("BigQuery"):
                self.client.update_table(found, ["schema"], **_RETRY_OPTIONS)

    def obstacles(self, tables: Sequence[str], cloned: str | None = None) -> list[Obstacle]:
        found = []
        for name in dict.fromkeys(table.partition(".")[0] for table in tables):
            with google_errors("BigQuery"), suppress(NotFound):
                dataset = self.client.get_dataset(f"{self.project}.{name}", **_RETRY_OPTIONS)
                found += [
                    Obstacle(
                        f"the dataset {name} deletes new {what}s when they expire",
                        f"ALTER SCHEMA {name} SET OPTIONS (default_{what}_expiration_days = NULL)",
                    )
                    for what in ("table", "partition")
                    if getattr(dataset, f"default_{what}_expiration_ms")
                ]
        if WATERMARKS in tables and (watermarks := self.describe(WATERMARKS)):
            found += watermarks.obstacles
        if cloned and self._has_fine_grained_dml(cloned):
            found.append(
                Obstacle(
                    f"{cloned} uses fine-grained DML, so it cannot be cloned for an undo",
                    f"CREATE TABLE {cloned}_copy AS SELECT * FROM {cloned}, and put the copy in its place",
                )
            )
        return found

    def _has_fine_grained_dml(self, table: str) -> bool:
        """Asks INFORMATION_SCHEMA, because the tables API does not report this setting."""
        dataset, name = table.split(".")
        view = f"{self.sql.table(dataset)}.INFORMATION_SCHEMA.TABLES"
        batches = self.query(f"SELECT * FROM {view} WHERE table_name = {self.sql.string(name)}")
        return any(
            row.get("is_fine_grained_mutations_enabled") == "YES" for each in batches for row in each.to_pylist()
        )

    def indexed(self, table: str) -> bool:
        """BigQuery enforces no keys."""
        return False

    def altering(self, table: str, statements: Sequence[str], dropped: Sequence[str] = ()) -> tuple[str, ...]:
        return tuple(statements)

    def scan(self, table: str) -> tuple[Stored, list[dict[str, Any]]] | None:
        """Uses the API that lists rows, which starts no job and bills no bytes."""
        found = self._table(table)
        if found is None:
            return None
        with google_errors("BigQuery"):
            return _stored(table, found), [dict(row) for row in self.client.list_rows(found, **_RETRY_OPTIONS)]

    def head(self, table: str, limit: int) -> Iterator["pa.RecordBatch"]:
        with google_errors("BigQuery"):
            yield from _batches(self.client.list_rows(f"{self.project}.{table}", max_results=limit, **_RETRY_OPTIONS))

    def append(self, table: str, row: Mapping[str, str | int | bool | datetime | None]) -> bool:
        sent = {name: value.isoformat() if isinstance(value, datetime) else value for name, value in row.items()}
        with google_errors("BigQuery"), suppress(NotFound):
            return not self.client.insert_rows_json(f"{self.project}.{table}", [sent], **_RETRY_OPTIONS)
        return False

    def waiting_processes(self) -> set[int]:
        return set()

    def query(self, sql: str) -> Iterator["pa.RecordBatch"]:
        import sqlglot

        from oceanload.model.dialects import load_dialect

        try:
            statements = [statement for statement in sqlglot.parse(sql, read=load_dialect("bigquery")) if statement]
        except sqlglot.errors.SqlglotError as error:
            raise ParameterError(f"the query is not valid SQL: {str(error).splitlines()[0]}") from error
        if len(statements) != 1 or not isinstance(statements[0], sqlglot.exp.Query):
            raise ParameterError("a query is one SELECT statement.", "Change tables from a flow's sql step.")
        with google_errors("BigQuery"):
            job = self.client.query(sql, job_config=_query_config(), **_RETRY_OPTIONS)
            try:
                rows = job.result(page_size=50_000)
            except GoogleAPICallError as error:
                # The client reports the cap as a server error, which would be taken for an outage.
                for each in error.errors:
                    _raise_if_over_cap(each)
                raise
            if job.total_bytes_billed is None:
                job.reload(**_RETRY_OPTIONS)
            billing.current().record(job.total_bytes_billed or 0)
            yield from _batches(rows)

    def perform(self, job_id: str, work: Work, deadline: float | None = None) -> JobResult | None:
        with google_errors("BigQuery"):
            job = self._submit(job_id, work)
            if not _wait_until_done(job, deadline):
                return None
            if error := job.error_result:
                billing.current().record(_billed(job))
                _raise_if_over_cap(error)
                message = error.get("message", "")
                transient = error.get("reason") in _TRANSIENT or bool(_TRANSIENT_TEXT.search(message))
                raise JobFailed(f"BigQuery: {message}", transient or _lost_a_race(work, error))
            if isinstance(work, LoadFiles):
                return JobResult(inserted=job.output_rows or 0)
            result = job.result(job_retry=None, retry=_RETRY_OPTIONS["retry"]) if work.selects else ()
            return JobResult(
                *self._counts(job, work), [list(row) for row in result], _billed(job), self._left(job, work)
            )

    def _left(self, job: Any, script: Script) -> dict[str, str]:
        """The versions of the tables that the script wrote, without those that anybody has written since.

        BigQuery queues other DML behind a transaction, so it is likely to run while the script's last statements do.
        """
        trailing = self._children(job)[-script.trailing :] if script.writes and script.trailing else []
        written_by = (trailing[0].started if trailing else None) or job.ended
        tables = {name: self._table(name) for name in script.writes or ()}
        return {name: str(at) for name, table in tables.items() if table and (at := table.modified) <= written_by}

    def _counts(self, job: Any, script: Script) -> tuple[int, int, int]:
        """The rows inserted, updated and deleted. A script's statements are child jobs, and only those have counts."""
        done = job.dml_stats
        # Only the counts of a person's script are ever shown.
        if job.num_child_jobs and script.counted and script.writes is None:
            counted = [each for each in self._children(job) if getattr(each, "statement_type", None) == script.counted]
            done = counted[-1].dml_stats if counted else None
        return (done.inserted_row_count, done.updated_row_count, done.deleted_row_count) if done else (0, 0, 0)

    def _children(self, job: Any) -> list[Any]:
        """Lists a script's child jobs in order. The script has committed, so a lack of permission is no error."""
        try:
            # Another account may have submitted the job.
            children = list(self.client.list_jobs(parent_job=job, **_RETRY_OPTIONS)) or list(
                self.client.list_jobs(parent_job=job, all_users=True, **_RETRY_OPTIONS)
            )
        except Forbidden:
            log.event("counts_unknown", f"listing the statements of {job.job_id} needs bigquery.jobs.list", "WARNING")
            return []
        # The id of a child ends in its number.
        return sorted(children, key=lambda child: (child.created, len(child.job_id), child.job_id))

    def abandon(self, job_id: str) -> int:
        """Submits a failing job under the id, if it is still free, so that a stale attempt cannot use it later."""
        with google_errors("BigQuery"):
            job = self._submit(job_id, Script((f"SELECT ERROR('{_ABANDONED}')",)))
            if job.state != "DONE":
                job.cancel(**_RETRY_OPTIONS)
            if not _wait_until_done(job, time.monotonic() + _CANCEL_SECONDS):
                raise Unavailable(f"the earlier run's BigQuery job {job_id} is still stopping.", "Try again shortly.")
        return _billed(job)

    def ensure_dataset(self, table: str) -> None:
        dataset = f"{self.project}.{table.partition('.')[0]}"
        with google_errors("BigQuery"):
            try:
                self.client.get_dataset(dataset, **_RETRY_OPTIONS)
            except NotFound:
                self.client.create_dataset(dataset, exists_ok=True, **_RETRY_OPTIONS)

    def cluster(self, table: str, columns: tuple[str, ...]) -> None:
        change = bigquery.Table(f"{self.project}.{table}")
        change.clustering_fields = list(columns) or None
        with google_errors("BigQuery"):
            self.client.update_table(change, ["clustering_fields"], **_RETRY_OPTIONS)

    def document(self, table: str, descriptions: dict[str, str]) -> None:
        """Sets all the descriptions in one update, because BigQuery allows a table only five updates in ten seconds."""
        if found := self._table(table):
            fields = [field.to_api_repr() for field in found.schema]
            for field in fields:
                if field["name"] in descriptions:
                    field["description"] = descriptions[field["name"]][:MAX_DESCRIPTION]
            found.schema = fields
            with google_errors("BigQuery"):
                self.client.update_table(found, ["schema"], **_RETRY_OPTIONS)

    def forget_jobs(self, before: datetime) -> None:
        """BigQuery keeps its own history."""

    def forget_results(self, prefixes: Sequence[str]) -> None:
        """BigQuery deletes query results by itself after a day."""

    def wipe_free_space(self) -> None:
        """BigQuery keeps deleted rows for time travel and fail-safe, and nobody can remove them sooner."""

    def _table(self, table: str) -> bigquery.Table | None:
        with google_errors("BigQuery"), suppress(NotFound):
            return self.client.get_table(f"{self.project}.{table}", **_RETRY_OPTIONS)
        return None

    def _submit(self, job_id: str, work: Work) -> Any:
        """Starts the job, or fetches it if its id is taken.

        Ids are unique per location, so all jobs use one location.
        """
        if self._location is None:
            self.ensure_dataset("STG")
            self._location = self.client.get_dataset(f"{self.project}.STG", **_RETRY_OPTIONS).location
        given = {"job_id": job_id, "location": self._location, **_RETRY_OPTIONS}
        try:
            if isinstance(work, Script):
                return self.client.query(_text(work), job_config=_query_config(), job_retry=None, **given)
            config = bigquery.LoadJobConfig(
                source_format="PARQUET",
                labels=billing.current().labels,
                schema=[bigquery.SchemaField(column.name, self.sql.type(column.type)) for column in work.columns],
                decimal_target_types=["NUMERIC", "BIGNUMERIC"],
                create_disposition="CREATE_NEVER" if work.append else "CREATE_IF_NEEDED",
                write_disposition="WRITE_APPEND" if work.append else "WRITE_TRUNCATE_DATA",
            )
            uris = [work.bucket.uri(name) for name in work.names]
            return self.client.load_table_from_uri(uris, f"{self.project}.{work.table}", job_config=config, **given)
        except Conflict:
            return self.client.get_job(**given)


def _text(script: Script) -> str:
    """The text of a script. Column changes are combined, but SQL that a person wrote is sent as it was written."""
    text = ";\n".join(script.statements if script.writes is None else combine_alterations(script.statements))
    if len(text) > MAX_QUERY_CHARACTERS:
        raise OceanloadError(
            f"a script has {len(text):,} characters, and BigQuery takes {MAX_QUERY_CHARACTERS:,}.",
            "Name fewer columns in columns, or split the table between two jobs.",
        )
    return text


def _query_config() -> bigquery.QueryJobConfig:
    account = billing.current()
    config = bigquery.QueryJobConfig(labels=account.labels)
    if account.max_bytes:
        config.maximum_bytes_billed = account.max_bytes
    return config


def _billed(job: Any) -> int:
    """The bytes that a job was billed, for all its statements. A load job is free, and has no such field."""
    return getattr(job, "total_bytes_billed", None) or 0


def _lost_a_race(work: Work, error: Mapping[str, str]) -> bool:
    """Whether another run created a shared table at the same moment. `IF NOT EXISTS` is not documented to be atomic."""
    tolerant = isinstance(work, Script) and any("IF NOT EXISTS" in statement for statement in work.statements)
    return tolerant and error.get("reason") == "duplicate"


def _raise_if_over_cap(error: Mapping[str, str]) -> None:
    """Raises if the job hit `max_bytes_billed`.

    Without that parameter the cap is the project's, and is not explained.
    """
    reason, message, cap = error.get("reason"), error.get("message", ""), billing.current().max_bytes
    if cap and _OVER_THE_CAP.search(f"{reason} {message}"):
        raise JobFailed(
            f"BigQuery stopped a statement that would bill over {cap:,} bytes: {message}",
            remedy="Raise max_bytes_billed, or set partition_by so that less is read.",
            parameter="max_bytes_billed",
        )


def _batches(rows: Any) -> Iterator["pa.RecordBatch"]:
    import pyarrow as pa

    batches = rows.to_arrow_iterable()
    yield next(batches, None) or pa.RecordBatch.from_pydict({field.name: [] for field in rows.schema})
    yield from batches


def _wait_until_done(job: Any, deadline: float | None) -> bool:
    pause = 0.1
    while job.state != "DONE":
        time.sleep(pause)
        pause = min(pause * 1.5, 5)
        job.reload(**_RETRY_OPTIONS)
        if job.state != "DONE" and deadline is not None and time.monotonic() > deadline:
            return False
    return True


def _stored(name: str, table: bigquery.Table) -> Stored:
    def column(field: bigquery.SchemaField) -> Column:
        native = f"ARRAY<{field.field_type}>" if field.mode == "REPEATED" else field.field_type
        of = data_type(native, field.precision, field.scale)
        return Column(field.name, of, field.is_nullable, field.description or "", native)

    by_time = table.time_partitioning
    partitioning = (by_time.field, by_time.type_.lower()) if by_time and by_time.field else None
    layout = Layout(tuple(table.clustering_fields or ()), partitioning, table.description or "")
    policies = {field.name.lower(): found for field in table.schema if (found := _policies(field.to_api_repr()))}
    other_partitions = (
        "range" if table.range_partitioning else "ingestion time" if by_time and not by_time.field else ""
    )
    columns, rows = tuple(map(column, table.schema)), table.num_rows or 0
    defaults = {field.name: field.default_value_expression for field in table.schema if field.default_value_expression}
    return Stored(
        name,
        columns,
        layout=layout,
        column_policies=policies,
        required=tuple(field.name for field in table.schema if field.mode == "REQUIRED"),
        other_partitions=other_partitions,
        obstacles=_obstacles(name, table),
        size=table.num_bytes or 0,
        rows=rows,
        defaults=defaults,
        modified=str(table.modified),
    )


def _policies(field: Mapping[str, Any]) -> dict[str, Any]:
    """A column's policies.

    A RECORD's nested fields are included if any has a policy. An empty tag list is no policy.
    """
    found = {key: field[key] for key in _COLUMN_POLICIES if field.get(key) not in (None, {}, [], {"names": []})}
    return found | ({"fields": field["fields"]} if any(map(_policies, field.get("fields") or ())) else {})


def _obstacles(name: str, table: bigquery.Table) -> tuple[Obstacle, ...]:
    by_time = table.time_partitioning
    settings = {
        "require_partition_filter = FALSE": table.require_partition_filter
        and "requires a partition filter, and a key has to be looked for in every partition",
        "partition_expiration_days = NULL": by_time and by_time.expiration_ms and "deletes its old partitions",
        "expiration_timestamp = NULL": table.expires and f"will be deleted on {table.expires:%Y-%m-%d}",
    }
    return tuple(
        Obstacle(f"{name} {cause}", f"ALTER TABLE {name} SET OPTIONS ({option})")
        for option, cause in settings.items()
        if cause
    )
