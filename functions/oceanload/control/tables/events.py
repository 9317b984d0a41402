"""The rules for events, the outbox of actions, and the progress of the watch and of the clean-up of old runs."""

from oceanload.control.tables.base import parameter_table, table
from oceanload.model.events import ACTIONS, EVENTS, row_problems


def _listed(words: tuple[str, ...]) -> str:
    return ", ".join(f"`{word}`" for word in words)


event_actions = parameter_table(
    "event_actions",
    ("name",),
    {
        "name": "What messages call this rule.",
        "events": f"One or more of {_listed(EVENTS)}.",
        "applies_to": "Jobs, groups, flows or schedules, as a comma list. Default: all.",
        "action": f"One of {_listed(ACTIONS)}.",
        "target": "The row of `connections` to send to; for `run`, the job, group or flow to start.",
        "recipients": "For `email`, the addresses. Default: the job's `owner`.",
        "enabled": "A disabled rule does nothing. Default: true.",
    },
    row_problems,
    analysts_may_edit=False,
)

# `due_at` is NULL once the action is done or has been given up. `error` tells those two cases apart.
event_outbox = table(
    "event_outbox",
    "id",
    "id rule event job_name run_id details:json raised_at:time attempts due_at:time error",
    attempts=0,
)

schedule_state = table("schedule_state", "name", "name definition seen_at:time")

chores = table("chores", "name", "name done_at:time")

cleared_extracts = table("cleared_extracts", "run_id", "run_id")
