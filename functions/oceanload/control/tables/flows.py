"""The definitions of flows, and the state of whatever was started: flows, groups, schedules and single jobs."""

from oceanload.control.tables.base import cell_problems, parameter_table, table
from oceanload.model.flow import ACTIONS, step_problems

flow_steps = parameter_table(
    "flow_steps",
    ("flow_name", "step_no"),
    {
        "flow_name": "The flow that this step belongs to.",
        "step_no": "Steps run in the order of their numbers, which may have gaps.",
        "name": "What diagrams and messages call this step.",
        "action": f"One of {', '.join(f'`{action}`' for action in ACTIONS)}.",
        "target": "The job, group, flow, connection or allow-listed command; for `sql`, the statements.",
        "argument": "The task of a job, the request to send, the glob to wait for, or the command's arguments.",
        "on_success": "`next`, `quit_success`, `quit_failure` or `goto N`. Default: next.",
        "on_failure": "As `on_success`. Default: quit_failure.",
        "max_runs": "The flow fails rather than run this step more often. Default: no limit.",
        "tracking": "What decides the status: `exit_code`, `external`, `normal_string` or `abnormal_string`. "
        "Default: exit_code.",
        "scan_for": 'What to look for in the output: `"a phrase"`, `any, of, these` or `all + of + these`.',
        "timeout": "How long an `http`, `file_wait` or `command` step may take. Default: 20m.",
    },
    step_problems,
    analysts_may_edit=False,
)

flows = parameter_table(
    "flows",
    ("name",),
    {
        "name": "A `flow_name` of `flow_steps`. A flow needs this row only to have a schedule.",
        "schedule": "A row of `schedules`, or `manual`. Default: manual.",
    },
    cell_problems("name"),
    analysts_may_edit=False,
)

flow_runs = table(
    "flow_runs",
    "run_id",
    "run_id name schedule request_id start:json status started_at:time finished_at:time error process execution "
    "expires_at:time",
)

flow_tasks = table(
    "flow_tasks",
    "task_id",
    "task_id run_id parent_id batch_id step_no name action target spec:json request_id job_class may_stop_batch:flag "
    "status lane not_before:time job_run_id started_at:time finished_at:time output error exit_code stopped:flag "
    "announced:flag",
    may_stop_batch=False,
    exit_code=0,
    stopped=False,
    announced=False,
)

workflow_executions = table("workflow_executions", "execution", "execution steps seen_at:time")
