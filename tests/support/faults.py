"""Interrupts a run wherever it is about to change something that other processes can see."""

import itertools
import os
import signal
import traceback
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from unittest.mock import patch

from oceanload.control.database import Database, now
from oceanload.load.jobs import Jobs
from oceanload.model.runs import RunRequest
from oceanload.operate.flows import local
from oceanload.runtime.settings import Settings
from oceanload.services import Services
from oceanload.steps.run_job import run_job
from oceanload.storage.cloud_storage import CloudStorageBucket
from oceanload.storage.folder import FolderBucket
from oceanload.warehouse.bigquery import BigQuery
from oceanload.warehouse.duckdb import DuckDB
from support.forks import run_forked

EFFECTS = (
    (Database, "writing"),
    (FolderBucket, "create"),
    (CloudStorageBucket, "create"),
    (DuckDB, "perform"),
    (BigQuery, "perform"),
)

counts_only = {"distinct": False, "in_the_cloud": False}
"""Which effects get a number. `count_only` sets this."""


def count_only(monkeypatch, **which):
    """Shortens a sweep by numbering only some effects, and the one that follows each of those.

    With `distinct`, an effect is left out if the same code has made it before, as for another job of a group. With
    `in_the_cloud`, the writes to the control database are left out, because the sweeps on DuckDB try those.
    """
    for name, value in which.items():
        monkeypatch.setitem(counts_only, name, value)


def _origin():
    """The product's calls that led to the present effect, with the name of the warehouse job among them."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_globals["__name__"].startswith("oceanload."))
    return tuple((f.f_code, f.f_lineno, f.f_code is Jobs.perform.__code__ and f.f_locals["name"]) for f in frames)


@contextmanager
def before_effect(number, act):
    """Calls `act` once, just before the block's effect of that number. Gives a list that then holds its name."""
    counter, reached, seen, follows_one = itertools.count(), [], set(), False

    def has_number(original):
        nonlocal follows_one
        origin = _origin() if counts_only["distinct"] else object()
        counts = origin not in seen and not (counts_only["in_the_cloud"] and original.__name__ == "writing")
        seen.add(origin)
        numbered, follows_one = counts or follows_one, counts
        return numbered

    def counting(original):
        def method(*arguments, **options):
            if not reached and has_number(original) and next(counter) == number:
                reached.append(original.__qualname__)
                act()
            return original(*arguments, **options)

        return method

    with ExitStack() as stack:
        for kind, name in EFFECTS:
            stack.enter_context(patch.object(kind, name, counting(getattr(kind, name))))
        yield reached


def fall_silent(world):
    """As if every open run had sent no heartbeat for longer than its lease."""
    past = now() - timedelta(seconds=1)
    with world.services.control.writing() as connection:
        connection.execute("UPDATE job_state SET lease_expires_at = :past", past=past)
        connection.execute("UPDATE run_parts SET reading_until = :past WHERE reading_until > :past", past=past)


def killed_before_effect(world, job, number, request_id=None):
    """Runs the job in a process of its own, which gets SIGKILL there. False if the run ended first."""
    return _killed(world, number, partial(_run_job, job, request_id))


def start_killed_before_effect(world, start, number):
    """The same for whatever a `Start` names. With one worker, the driver's polling adds no effects."""
    return _killed(world, number, partial(_run_start, start))


def _killed(world, number, work):
    with world.warehouse_closed():
        code = run_forked(_run_until_killed, world.env, counts_only, number, work)
    assert code in (0, -signal.SIGKILL)
    return code != 0


def _run_until_killed(env, counted, number, work):
    os.environ.update(env)
    counts_only.update(counted)
    with before_effect(number, lambda: os.kill(os.getpid(), signal.SIGKILL)):
        run = work(Services(Settings.from_env(env)))
    assert run.error is None, run.error


def _run_job(job, request_id, services):
    return run_job(services, job, RunRequest(request_id=request_id))


def _run_start(start, services):
    return local.run(services, start, parallel=1).run
