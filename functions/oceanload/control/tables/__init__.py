"""Every table of the control database. Each module of this package declares some."""

from importlib import import_module
from pkgutil import iter_modules

from oceanload.control.tables.base import PARAMETER_TABLES, TABLES, ParameterTable, Table

__all__ = ["PARAMETER_TABLES", "TABLES", "ParameterTable", "Table"]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
