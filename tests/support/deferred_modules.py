"""Imports every module that the product defers, so that a test patches the module itself and not its stand-in."""

from importlib import import_module
from pkgutil import iter_modules

PACKAGES = ("control", "load", "extract", "changes", "steps", "operate.events", "operate.flows", "sources.postgres")

for package in PACKAGES:
    for module in iter_modules(import_module(f"oceanload.{package}").__path__, f"oceanload.{package}."):
        import_module(module.name)
