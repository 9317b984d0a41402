"""The four steps of a load. Each is safe to repeat, and keeps nothing in memory between calls."""

from oceanload.runtime.lazy import defer_modules

defer_modules(__name__)
