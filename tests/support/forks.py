"""Runs the product in a process of its own that is forked with its imports done, which saves most of a second."""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from oceanload.cli import main

PRELOADED = [
    "support.forks",
    "support.deferred_modules",
    "oceanload.cli.run",
    "oceanload.cli.params",
    "oceanload.storage.cloud_storage",
    *(f"oceanload.sources.{name}" for name in ("sqlite", "files")),
    *("duckdb", "pyarrow.compute", "pyarrow.parquet", "sqlglot", "alembic.command", "alembic.config", "rich.table"),
    *(f"oceanload.warehouse.{name}" for name in ("duckdb", "bigquery")),
]


def run_forked(function, *arguments):
    """Calls the function in a new process, and returns its exit code."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    process = context.Process(target=function, args=arguments)
    process.start()
    process.join(300)
    process.kill()
    assert process.exitcode is not None, "the process hangs"
    return process.exitcode


def run_command(words, env, folder):
    """Runs `oceanload` with these arguments, and returns what `subprocess.run` would."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = Path(scratch, "stdout"), Path(scratch, "stderr")
        code = run_forked(_command, words, env, folder, outputs)
        return subprocess.CompletedProcess(words, code, *(path.read_text() for path in outputs))


def _command(words, env, folder, outputs):
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    os.chdir(folder)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["oceanload", *words]
    try:
        main()
    finally:
        # A forked process would end without them.
        atexit._run_exitfuncs()
