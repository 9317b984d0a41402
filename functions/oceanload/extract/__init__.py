"""Converts and masks a source's rows, and writes them to Parquet files with checkpoints."""

from oceanload.runtime.lazy import defer_modules

defer_modules(__name__)
