"""Notices what happens to runs and schedules, and acts on it as `event_actions` says."""

from oceanload.runtime.lazy import defer_modules

defer_modules(__name__)
