"""PostgreSQL, read through ADBC: binary COPY straight into Arrow."""

from oceanload.runtime.lazy import defer_modules

defer_modules(__name__)
