"""`oceanload init`."""

import os

from oceanload.cli._output import say
from oceanload.control.database import Database
from oceanload.control.grants import LOGINS, create_login
from oceanload.load import watermarks
from oceanload.runtime.secrets import redact
from oceanload.services import Services


def command() -> None:
    """Create or upgrade the control database, and create the watermark table. Safe to repeat."""
    services = Services()
    Database(services.settings.control_url).migrate()
    say(f"Control database: {redact(services.settings.control_url)}")
    for setting in LOGINS:
        if reference := os.environ.get(setting, "").strip():
            with services.control.administering() as connection:
                user = create_login(connection, setting, reference)
            say(f"Login: {user}")
    watermarks.ensure_table(services.warehouse)
    say(f"Warehouse: {services.settings.warehouse}")
