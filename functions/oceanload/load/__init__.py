"""Step 3: the statements that take rows from the bucket to STG and ODS, and the order in which they run."""

from oceanload.runtime.lazy import defer_modules

defer_modules(__name__)
