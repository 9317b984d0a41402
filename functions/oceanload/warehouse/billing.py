"""The account that warehouse jobs are charged to. Each BigQuery job gets the labels and cap of the current account."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from oceanload.runtime.frozen import frozen

_MAX_LABEL = 63


@frozen
class Account:
    job: str
    run_id: str
    max_bytes: int | None = None
    record: Callable[[int], None] = lambda billed: None
    """Called with the billed bytes that no `JobResult` reports: those of plain queries and of failed jobs."""

    @property
    def labels(self) -> dict[str, str]:
        values = {"oceanload_job": self.job, "oceanload_run": self.run_id}
        return {key: re.sub(r"[^a-z0-9_-]", "_", value.lower())[:_MAX_LABEL] for key, value in values.items()}


_OUTSIDE_A_RUN = Account("none", "none")
_account: ContextVar[Account] = ContextVar("account", default=_OUTSIDE_A_RUN)


def current() -> Account:
    return _account.get()


@contextmanager
def billed_to(account: Account) -> Iterator[None]:
    token = _account.set(account)
    try:
        yield
    finally:
        _account.reset(token)
