"""Starts local-bigquery, inside its own environment, with a DuckDB that downloads no extension.

It also mends two faults in its Parquet loads, a table's row count and time of change, the start times of a script's
statements, bytes in JSON, and its statements that overlap. Row access policies follow their table, as BigQuery's
documents say.
"""

import gc
import re
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

import duckdb
from local_bigquery.catalog import iam, metadata, names, row_access, tabledata, tables
from local_bigquery.cli import main
from local_bigquery.engine import database, types
from local_bigquery.errors import BigQueryError
from local_bigquery.jobs import load, query, runner
from local_bigquery.models import Policy, RowAccessPolicy, Table
from local_bigquery.sql.rules import STATEMENT_RULES, typing
from sqlglot import exp

SETTINGS = {
    "extension_directory": str(Path(sys.prefix) / "extensions"),
    "autoinstall_known_extensions": False,
    # The tables in tests are tiny, and one thread answers sooner.
    "threads": 1,
    "catalog_error_max_schemas": 0,
}
original_connect, original_projection, original_reader = duckdb.connect, load._projection, load._reader
original_lookup, original_table, original_statement = tables._lookup, tables.load, query._statement
original_iam_policy = iam.get
modified = {}
turn, script = threading.RLock(), threading.local()


def connect(*arguments, config=None, **options):
    connection = original_connect(*arguments, config=SETTINGS, **options)
    # TimeZone belongs to an extension, and with auto-install off it is accepted only once DuckDB has started.
    for name, value in (config or {}).items():
        connection.execute(f"SET GLOBAL {name} = '{value}'")
    return connection


def projection(config, fields, columns):
    """Bytes in Parquet are raw. Given a schema, local-bigquery would decode them as base64."""
    if config.sourceFormat != "PARQUET" or not fields:
        return original_projection(config, fields, columns)
    targets = {database.quote(field.name): types.duckdb_type(field) for field in fields}
    return ", ".join(f"CAST({name} AS {target}) AS {name}" for name, target in targets.items()), "false"


def reader(cursor, files, config, fields):
    """Refuse a decimal that DuckDB cannot hold, which would otherwise load as a wrong number."""
    too_wide = f"SELECT name FROM parquet_schema({files}) WHERE precision > 38"
    if config.sourceFormat == "PARQUET" and (column := cursor.sql(too_wide).fetchone()):
        raise BigQueryError("invalid", f"{column[0]} has over 38 digits, which BigQuery holds but its stand-in cannot")
    return original_reader(cursor, files, config, fields)


def lookup(*table):
    """BigQuery's numRows is exact. local-bigquery gives an estimate, which still counts deleted rows."""
    found = original_lookup(*table)
    if found and found[0] == "TABLE":
        return "TABLE", database.fetch(f"SELECT COUNT(*) FROM {tables.name(*table)}")[0][0]
    return found


def statement(cursor, tree, context, *arguments):
    """On BigQuery, every statement that writes a table moves its lastModifiedTime."""
    try:
        started, statistics = metadata.now(), original_statement(cursor, tree, context, *arguments)
        script.starts[id(statistics)] = started
        if isinstance(tree, exp.Create | exp.Drop | exp.Alter) and statistics.ddlOperationPerformed != "SKIP":
            move_policies(tree, context)
        return statistics
    finally:
        if query.statement_type(tree) != "SELECT":
            target = query._target(tree, context)
            modified[target] = max(int(time.time() * 1000), modified.get(target, 0) + 1)


def done(job, statistics, *arguments, original=runner._done):
    """A child job starts with its statement. local-bigquery starts them all when the script has ended."""
    if statistics.parentJobId and (started := script.starts.get(id(statistics.query))):
        statistics = statistics.replace(startTime=started)
    return original(job, statistics, *arguments)


def move_policies(tree, context):
    """A table that is dropped or replaced loses its policies. They go with a rename, a clone and a copy."""
    secured, target = row_access.secured(), query._target(tree, context)
    source, renaming, clone = None, tree.find(exp.AlterRename), tree.args.get("clone")
    if renaming:
        source, target = target, (*target[:2], renaming.this.name)
    elif clone:
        source = names.reference(clone.this, context.project_id, context.dataset_id)
        if (stored := metadata.load(Table, *source)) and any(field.policyTags for field in tables.fields(stored)):
            tables.record(*target, tables.load(*target).replace(schema=stored.schema_))
    elif isinstance(tree, exp.Alter):
        if target in secured and tree.find(exp.Drop, exp.RenameColumn):
            raise BigQueryError("invalidQuery", "Cannot drop or rename a column of a table with row access policies")
        return
    if target in secured:
        metadata.delete(RowAccessPolicy, *target)
    for policy in metadata.list_(RowAccessPolicy, *source) if source in secured else ():
        row_access.save(*target, policy)
    if renaming and source in secured:
        metadata.delete(RowAccessPolicy, *source)


def iam_policy(resource):
    """The members of a row access policy are in its IAM policy."""
    if "/rowAccessPolicies/" not in resource:
        return original_iam_policy(resource)
    members = row_access.get(*resource.split("/")[1::2]).grantees
    return Policy.model_validate({"bindings": [{"role": "roles/bigquery.filteredDataViewer", "members": members}]})


def row_policy_ddl(command, *arguments, original=row_access.ddl):
    """Names may be quoted part by part."""
    return original(re.sub(r"`\.`", ".", re.sub(r"(POLICY (?:IF EXISTS )?)`(\w+)`", r"\1\2", command)), *arguments)


def execute(cursor, project, job, config, *arguments, original=query.execute, **options):
    """BigQuery takes several ALTER, RENAME or DROP COLUMN actions in one statement, and local-bigquery takes one."""

    def one_by_one(found):
        return found[0].replace(f", {found[2]} ", f";\n{found[1]} {found[2]} ")

    script.starts = {}
    text = re.sub(r"^(ALTER TABLE \S+) ((?:ALTER|RENAME|DROP) COLUMN) .*", one_by_one, config.query, flags=re.MULTILINE)
    return original(cursor, project, job, config.replace(query=text), *arguments, **options)


def bytes_in_json(tree, context):
    """JSON holds bytes as base64. local-bigquery misses a column whose type it would have to trace through a `*`."""
    structs = [each for each in tree.find_all(exp.Struct) if isinstance(each.parent, exp.JSONFormat | exp.Anonymous)]
    projects = typing._schema(tree).values() if structs else ()
    known = [columns for project in projects for dataset in project.values() for columns in dataset.values()]
    for field in (field.expression for struct in structs for field in struct.expressions):
        if isinstance(field, exp.Column) and {each[field.name] for each in known if field.name in each} == {"BYTES"}:
            field.replace(exp.ToBase64(this=field.copy()))
    return tree


def table(*reference):
    found = original_table(*reference)
    return found.replace(lastModifiedTime=str(modified[reference])) if reference in modified else found


def in_turn(function):
    """Work that overlaps can fail on the stand-in's one catalogue, with errors that BigQuery does not have."""

    def wrapped(*arguments, **options):
        with turn:
            return function(*arguments, **options)

    return wrapped


if __name__ == "__main__":
    duckdb.connect, load._projection, load._reader = connect, projection, reader
    tables._lookup, tabledata.insert_all = in_turn(lookup), in_turn(tabledata.insert_all)
    query._statement, runner.HANDLERS["load"] = in_turn(statement), in_turn(load.run)
    tables.load, iam.get, row_access.ddl = table, iam_policy, row_policy_ddl
    query.execute, runner._done = execute, done
    STATEMENT_RULES.insert(STATEMENT_RULES.index(typing.annotate), bytes_in_json)
    sys.path.append(str(Path(__file__).parent))
    import_module("quick_local_bigquery").install()
    gc.freeze()
    gc.set_threshold(50_000)
    main()
