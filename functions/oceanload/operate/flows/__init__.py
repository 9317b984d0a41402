"""Runs what was started: jobs, groups, flows and schedules. The CLI and the cloud workflow share all of it."""

from oceanload.runtime.lazy import defer_modules

defer_modules(__name__)
