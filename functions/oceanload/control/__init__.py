"""The control database: parameters that people edit, and the state of runs."""

from oceanload.runtime.lazy import defer_modules

defer_modules(__name__)
