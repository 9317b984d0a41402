"""The entry points of Cloud Functions. Each is imported on its first request, so one function never loads another."""

import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module

from flask import Request, Response

from oceanload.http import FUNCTIONS
from oceanload.runtime.errors import ParameterError, explain

# Imports create many long-lived objects, and a cold start would scan them for garbage again and again.
gc.set_threshold(50_000)


def _entry_point(name: str) -> Callable[[Request], Response]:
    def serve(request: Request) -> Response:
        response: Response = getattr(import_module(FUNCTIONS[name]), name)(request)
        return response

    return serve


get_last_extract = _entry_point("get_last_extract")
source_to_gcs = _entry_point("source_to_gcs")
gcs_to_stg_ods = _entry_point("gcs_to_stg_ods")
update_last_extract = _entry_point("update_last_extract")
run_job = _entry_point("run_job")
verify = _entry_point("verify")
orchestrate = _entry_point("orchestrate")
watch = _entry_point("watch")
sync_schedules = _entry_point("sync_schedules")
doctor = _entry_point("doctor")
console = _entry_point("console")

# An unprotected console fails its deployment, and not just its requests.
if os.environ.get("FUNCTION_TARGET") == "console":
    try:
        import_module(FUNCTIONS["console"]).application()
    except ParameterError as error:
        sys.exit(explain(error))
