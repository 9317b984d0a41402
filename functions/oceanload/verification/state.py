"""Stores what a verification decided when it opened, and how far its search has got, for its later calls."""

from dataclasses import field, replace

from oceanload.control import verify_states
from oceanload.control.parts import Overtaken
from oceanload.model.plan import from_json, to_json
from oceanload.model.runs import Run
from oceanload.model.window import Window
from oceanload.runtime.frozen import frozen
from oceanload.services import Services
from oceanload.verification.ranges import Digest, Search


@frozen
class State:
    loaded: Window | None = None
    """The rows up to the watermark, and those with no delta value. Later ones are left to the next load."""
    loaded_files: tuple[str, ...] | None = None
    """The files of a delta job that have not changed since they were loaded."""
    digest: Digest = "md5"
    """The hash function of both sides, which decides a row's range and so must not change during a search.

    A state stored in format 0001 names no function: its search began with MD5, even on MySQL.
    """
    search: Search = field(default_factory=Search)
    version: int = 0


def read(services: Services, run: Run) -> State:
    return from_json(State, verify_states.read(services.control, run))


def save(services: Services, run: Run, state: State, search: Search) -> State:
    """Saves the search's progress.

    If calls overlap, only one succeeds, so that rows are fetched and compared for the same ranges.
    """
    saved = replace(state, search=search, version=state.version + 1)
    with services.runs.fenced(run) as connection:
        if not verify_states.follow(connection, run, state.version, to_json(saved)):
            raise Overtaken("another call has got further with the checksums.")
    return saved
