"""The manifest, which is written last and lists exactly the files of an extract. Other files beside it are debris."""

from dataclasses import field

import msgspec

from oceanload.model.names import legal_name
from oceanload.model.runs import Run
from oceanload.runtime.frozen import frozen
from oceanload.storage import Bucket

FORMAT = 1
LISTINGS = "listings"
"""The subfolder that holds the files of a run's listings."""


def folder(run: Run) -> str:
    return f"{legal_name(run.job_name)}/{run.run_id}"


@frozen
class Manifest:
    job: str
    run_id: str
    rows: int
    rejected: int
    highest_delta: str | None
    files: list[dict[str, object]]
    """Each file's `name`, within the manifest's folder, and its number of `rows`."""
    schema: list[dict[str, str]]
    format: int = FORMAT
    listings: dict[str, list[str]] = field(default_factory=dict)
    """By role, the files of rows that were read only to compare. They are deleted once the run has loaded."""

    def write(self, bucket: Bucket, run: Run) -> None:
        with bucket.create(_name(run)) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self), indent=1))

    @classmethod
    def read(cls, bucket: Bucket, run: Run) -> "Manifest":
        return cls(**msgspec.json.decode(bucket.read(_name(run))))

    def names(self, run: Run) -> list[str]:
        return [f"{folder(run)}/{file['name']}" for file in self.files]


def manifest_uri(bucket: Bucket, run: Run) -> str:
    return bucket.uri(_name(run))


def _name(run: Run) -> str:
    return f"{folder(run)}/manifest.json"
