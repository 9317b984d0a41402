"""Small files in the bucket that outlast a restore of the control database."""

from contextlib import suppress

from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen
from oceanload.storage import Bucket


@frozen
class Note:
    bucket: Bucket
    folder: str
    name: str

    def read(self) -> bytes | None:
        # A local bucket's folder is not there until something is written to it.
        with suppress(ParameterError):
            if self.bucket.files(self.folder, self.name.__eq__):
                return self.bucket.read(self.folder + self.name)
        return None

    def write(self, content: bytes) -> None:
        with self.bucket.create(self.folder + self.name) as file:
            file.write(content)
