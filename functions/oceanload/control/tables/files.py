"""The files that each job has loaded, their layout, and the counts of their lines."""

from oceanload.control.tables.base import table

file_ledger = table(
    "file_ledger",
    "job_name digest",
    "job_name digest file run_id to_date:time arrived_at:time checksum open_line content last_seen modified_at:time "
    "missing:flag superseded:flag overwritten:flag former",
)

file_layouts = table("file_layouts", "job_name", "job_name basis layout")

file_lines = table("file_lines", "run_id digest", "run_id digest file data header blank decoration rejected content")
