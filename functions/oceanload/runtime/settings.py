"""The `OCEANLOAD_*` environment variables."""

import os
from collections.abc import Mapping
from pathlib import Path

from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen


def number(name: str, default: float, env: Mapping[str, str] = os.environ) -> float:
    text = env.get(f"OCEANLOAD_{name}", "").strip()
    try:
        value = float(text or default)
    except ValueError:
        value = -1
    if not 0 <= value < 1e6:
        raise ParameterError(f"OCEANLOAD_{name} is {text!r}.", f"Set it to a number such as {default}.")
    return value


@frozen
class Settings:
    home: Path
    control_url: str
    warehouse: str
    bucket: str
    lease_seconds: float
    call_seconds: float
    retain_files_days: float
    retain_runs_days: float
    mask_key: str | None
    commands: str
    console_url: str
    trusted_accounts: tuple[str, ...]

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> "Settings":
        def text(name: str) -> str:
            return env.get(f"OCEANLOAD_{name}", "").strip()

        home = Path(text("HOME") or ".oceanload").absolute()
        return cls(
            home=home,
            control_url=text("CONTROL_URL") or f"sqlite:///{home / 'control.db'}",
            warehouse=text("WAREHOUSE") or str(home / "warehouse.duckdb"),
            bucket=text("BUCKET") or "default",
            lease_seconds=number("LEASE_SECONDS", 900, env),
            call_seconds=number("CALL_SECONDS", 1200, env),
            retain_files_days=number("RETAIN_FILES_DAYS", 14, env),
            retain_runs_days=number("RETAIN_RUNS_DAYS", 400, env),
            mask_key=text("MASK_KEY") or None,
            commands=text("COMMANDS"),
            console_url=text("CONSOLE_URL").rstrip("/"),
            trusted_accounts=tuple(filter(None, map(str.strip, text("TRUSTED_ACCOUNTS").split(",")))),
        )
