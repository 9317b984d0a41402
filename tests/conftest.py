"""Keeps the tests apart from the machine they run on, and registers the fixtures in `support`."""

import gc
import logging
import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support.source_contract")

pytest_plugins = [
    "support.deferred_modules",
    "support.tools",
    "support.postgres",
    "support.mariadb",
    "support.google_cloud",
    "support.aws",
    "support.googlesql",
    "support.world",
    "support.delta_table",
]

SLOW_FIXTURES = {"google_cloud", "aws", "mariadb", "mysql_itself", "googlesql"}
WORLDS = {"world", "any_world"}
QUICK_WORLDS = (
    "changes/test_delta.py",
    "changes/test_documents.py",
    "changes/test_watermarks.py",
    "load/test_change_sets.py",
    "load/test_full_refresh.py",
    "load/test_history.py",
    "load/test_keyless.py",
    "load/test_merge.py",
    "operate/flows/test_groups.py",
    "sources/files/test_loads.py",
    "steps/test_steps.py",
    "transform/test_rejects.py",
    "verification/test_files.py",
)
"""The files whose loads `make quick` runs. They follow a row along its usual path."""

# A developer's own settings must never point a test at their control database or warehouse.
for name in list(os.environ):
    if name.startswith("OCEANLOAD_") and not name.startswith("OCEANLOAD_TEST_"):
        del os.environ[name]

os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    CHECKPOINT_DISABLE="1",
    RUNTIME__DLTHUB_TELEMETRY="false",
)

settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("soak", settings.get_profile("quick"), max_examples=2000)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Runs before `-m` selects. A fixture fetched with `getfixturevalue` is not seen here: mark its parameter."""
    for item in items:
        fixtures = set(getattr(item, "fixturenames", ()))
        if fixtures & SLOW_FIXTURES or (fixtures & WORLDS and not item.path.as_posix().endswith(QUICK_WORLDS)):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish() -> None:
    """Spares the garbage collector the modules and tests, which it would otherwise walk again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def logs_stay_off_stdout():
    """A function that was called in this process would go on writing JSON lines into later tests' output."""
    handlers = list(logging.getLogger("oceanload").handlers)
    yield
    logging.getLogger("oceanload").handlers[:] = handlers or [logging.NullHandler()]


@pytest.fixture
def deep_recursion():
    """For a test that reaches the recursion limit, where a finalizer of an earlier test's garbage could not run."""
    gc.disable()
    yield
    gc.enable()
