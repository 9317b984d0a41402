"""The state of jobs and their runs. Only oceanload writes these."""

from oceanload.control.tables.base import table

# `model.runs.Run` describes the columns. The window and the watermarks are on the source's clock, and the `_value`
# columns are for an integer delta column.
job_control = table(
    "job_control",
    "run_id",
    "run_id job_name kind request_id status phase started_at:time finished_at:time from_date:time to_date:time "
    "from_value to_value watermark_before watermark_after rows_extracted rows_inserted rows_updated rows_deleted "
    "rows_rejected bytes_billed rows_compared rows_unchanged rows_duplicate rows_kept rows_held rows_approximated "
    "in_step:flag checked_share checked_since:time ods_rows changes_logged:flag changed_at:time group_run_id "
    "one_snapshot:flag compare_seconds warnings:json error error_status stopped_by timings:json result:json "
    "snapshot:json plan announced:flag",
    rows_extracted=0,
    rows_inserted=0,
    rows_updated=0,
    rows_deleted=0,
    rows_rejected=0,
    bytes_billed=0,
    announced=False,
)

job_state = table(
    "job_state",
    "job_name",
    "job_name last_run_id lease_run_id lease_expires_at:time lease_process lease_class lease_target accepted_schema "
    "drift:json reload_reason open_rejects held_removals "
    # The verdict of the last run that gave one, and when all of ODS was last shown to equal the source.
    "in_step:flag in_step_at:time "
    # The row count of ODS after the last ordinary run. It is set to NULL as soon as anything begins to change ODS.
    "ods_rows checked_since:time "
    # When a difference from the source was found that no comparison of every row has mended yet.
    "differs_since:time "
    # A checksum of the held rows, which ties a person's agreement to exactly the rows that they saw.
    "held_digest "
    # An OdsRecord and a FeedRecord, as JSON.
    "ods_record feed_record",
    open_rejects=0,
)

job_positions = table("job_positions", "job_name", "job_name position")

run_notes = table("run_notes", "run_id name", "run_id name note")

warehouse_jobs = table("warehouse_jobs", "run_id name attempt", "run_id name attempt job_name state outcome:json")

schema_drift = table("schema_drift", "id", "id job_name run_id seen_at:time kind policy description")

control_lock = table("control_lock", "id", "id taken_at:time")

# The key ranges of an extraction, and the files written for them.
run_parts = table(
    "run_parts",
    "run_id part",
    "run_id part connection after_key:json through_key:json attempt done:flag reading_until:time reader lost_readers "
    "rows_read",
    attempt=0,
    done=False,
    lost_readers=0,
    rows_read=0,
)

run_files = table("run_files", "run_id name", "run_id name part row_count rejected highest approximated")

# The progress of each open verification.
verify_state = table("verify_state", "run_id", "run_id version state")

# The undo points of each job's last changes. `target` is a digest of the ODS table's name, so that the points outlive
# a renaming of the job.
undo_points = table("undo_points", "run_id", "run_id target opened_at:time stage point")

# The masks that have been applied to each job's stored data.
job_masks = table("job_masks", "job_name", "job_name applied:json begun:json")
