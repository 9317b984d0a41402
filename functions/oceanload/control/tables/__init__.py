"""Every table of the control database. Each module of this package declares some."""

from oceanload.control.tables import events, files, flows, parameters, runs, transactions
from oceanload.control.tables.base import PARAMETER_TABLES, TABLES, ParameterTable, Table

__all__ = [
    "PARAMETER_TABLES",
    "TABLES",
    "ParameterTable",
    "Table",
    "events",
    "files",
    "flows",
    "parameters",
    "runs",
    "transactions",
]
