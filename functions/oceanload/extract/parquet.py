"""Writes rows to a series of Parquet files. Encoding runs in its own thread, beside the reading."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from types import TracebackType
from typing import Any

import pyarrow as pa

from oceanload.storage import Bucket
from oceanload.values.arrow import pq

ROW_GROUP_BYTES = 12 << 20
_WORTH_A_THREAD = 1 << 20
"""A smaller extract is written by the thread that read it."""
# A dictionary of few values is quick to write and to load. A column that outgrows this small one goes on without it.
_OPTIONS = {
    "compression": "snappy",
    "dictionary_pagesize_limit": 8192,
    "write_statistics": False,
    "store_schema": False,
}


class ParquetFiles:
    """At most one row group waits while another is encoded, so memory does not depend on the size of a file."""

    def __init__(self, bucket: Bucket, schema: pa.Schema) -> None:
        self._bucket, self._schema = bucket, schema
        self._thread = ThreadPoolExecutor(1)
        self._busy: Future[None] | None = None
        self._open = ExitStack()
        self._writer: Any = None
        self._group: list[pa.RecordBatch] = []
        self._bytes = 0

    def write(self, name: str, rows: pa.RecordBatch) -> None:
        self._group.append(rows)
        self._bytes += rows.nbytes
        if self._bytes >= ROW_GROUP_BYTES:
            self._hand_over(name, last=False)

    def end(self, name: str) -> None:
        """Ends the file. It is in the bucket once `wait` returns."""
        self._hand_over(name, last=True)

    def then(self, action: Callable[[], None]) -> None:
        """Schedules the action for when the ended files are in the bucket, without waiting for them."""
        if (encoding := self._busy) is None:
            action()
            return

        def follow() -> None:
            encoding.result()
            action()

        self._busy = self._thread.submit(follow)

    def wait(self) -> None:
        if self._busy:
            self._busy.result()

    def _hand_over(self, name: str, last: bool) -> None:
        self.wait()
        if self._busy or self._bytes >= _WORTH_A_THREAD:
            self._busy = self._thread.submit(self._encode, name, self._group, last)
        else:
            self._encode(name, self._group, last)
        self._group, self._bytes = [], 0

    def _encode(self, name: str, group: list[pa.RecordBatch], last: bool) -> None:
        with self._open as opened:
            if self._writer is None:
                file = opened.enter_context(self._bucket.create(name))
                self._writer = opened.enter_context(pq.ParquetWriter(file, self._schema, **_OPTIONS))
            if group:
                self._writer.write_table(pa.Table.from_batches(group))
            if last:
                self._writer = None
            else:
                self._open = opened.pop_all()

    def __enter__(self) -> "ParquetFiles":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._thread.shutdown()
        self._open.__exit__(kind, error, trace)
