"""Which files are new deliveries, in which order they arrived, and which were only sent again, renamed or copied.

A listing tells when a file may have changed. Only its content tells whether it did, so files are opened here through
an `Inspector`, and only where the listing leaves a question.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field, replace
from datetime import datetime, timedelta
from typing import Protocol

from oceanload.model.fields import Field
from oceanload.model.file_layout import START_ROWS, FileContent
from oceanload.model.job import Job
from oceanload.model.plan import Plan, from_json
from oceanload.model.tables import FileVersion
from oceanload.runtime.errors import ParameterError
from oceanload.runtime.frozen import frozen

WAY = "files"
_TICK = timedelta(microseconds=1)

Label = tuple[str, datetime]
"""A file's name and date of arrival, as its rows in ODS have them."""


@frozen
class Entry:
    """The ledger's record of the last loaded version of a file. Times have a zone."""

    name: str
    digest: str
    loaded_at: datetime
    arrived_at: datetime | None = None
    """The file's date of arrival. None in entries that release 0.1 wrote."""
    checksum: str | None = None
    """A checksum of the file's bytes, if the store provides one or release 0.2 computed one."""
    open_line: str | None = None
    """If the file stopped in the middle of a line: its size, a space, and a checksum of its last bytes."""
    content: FileContent | None = None
    """None in entries that releases 0.1 and 0.2 wrote, until the file has been read again."""
    last_seen: str | None = None
    """The `digest` of a later listing that was found to have the same content."""
    modified_at: datetime | None = None
    """The file's own date."""
    missing: bool = False
    """The file was not there at the job's last load."""
    superseded: bool = False
    """Another file holds all of this file's rows, and ODS has them under that file's name."""
    overwritten: bool = False
    """ODS may hold rows of an earlier version, which `on_file_change` said to keep."""
    unloaded: FileContent | None = None
    """What a later run read under this name, if that run failed or was undone."""
    former: tuple[Label, ...] = ()
    """The labels that this file's rows had before it was renamed or came again."""

    @property
    def labels(self) -> tuple[Label, ...]:
        return (*self.former, (self.name, self.arrived_at)) if self.arrived_at else self.former


@frozen
class Rename:
    old: str
    new: str
    arrived_at: datetime | None
    """The renamed file's date of arrival. Rows under the old name with a later `meta_file_date` are another file's."""


@frozen
class Deliveries:
    """How a run's files relate to those loaded before."""

    latest: datetime | None = None
    """No file in the ledger arrived after this."""
    again: tuple[str, ...] = ()
    """The files that take the place of another version, which was loaded under their name or a former one."""
    renames: tuple[Rename, ...] = ()
    checksums: dict[str, str] = field(default_factory=dict)
    open_lines: dict[str, str] = field(default_factory=dict)
    cut_off: tuple[str, ...] = ()
    """Files that have grown from the middle of a line, so that the last row loaded from each was incomplete."""
    unfinished: tuple[str, ...] = ()
    """Files that are left for the next run, because they are still being written."""
    modified: dict[str, datetime] = field(default_factory=dict)
    """The files' own dates. The plan has their dates of arrival."""
    superseded: tuple[tuple[FileVersion, FileContent], ...] = ()
    """Files that are not read, because another file holds all their rows."""
    missing: dict[str, bool] = field(default_factory=dict)
    """The ledger's files that have gone (True) or come back (False) since the last load."""
    changed: tuple[Rename, ...] = ()
    """For a job with a key, the loaded versions that a file of this run succeeds and whose keys that file may lack."""
    replaced: tuple[Rename, ...] = ()
    """The versions in `changed` whose rows are replaced, because the job says so or because they were half written."""
    overwritten: tuple[str, ...] = ()
    """The files of this run that have taken the place of a version whose rows stay."""
    reads_all: bool = False
    """The run reads every complete file that is there."""
    is_doubted: bool = False
    """ODS is known to have differed from the files."""
    mends: bool = False
    """The run reads every file again, because ODS is known to have differed."""
    found: tuple[Rename, ...] = ()
    """For a run that mends ODS, the outdated labels that ODS has, each with the present name of its file."""
    proves: bool = False
    """The files that are read again are all that ODS was ever loaded from, so reading them shows ODS to be right."""

    @classmethod
    def of(cls, plan: Plan) -> "Deliveries":
        return from_json(cls, plan.ways.get(WAY) or "{}")


class Inspector(Protocol):
    """Opens files. An unreadable file has the content None here, and fails the job later, when it is loaded."""

    def start(self, file: FileVersion) -> FileContent | None:
        """Reads the start of the file: only `first_row` and `first_rows` of the result are reliable."""

    def content(self, file: FileVersion) -> FileContent | None: ...

    def beginnings(self, file: FileVersion, counts: Collection[int]) -> Mapping[int, str]:
        """Returns the digest of the file's first N rows, for each N in `counts` that the file is long enough for."""

    def checksum(self, file: FileVersion) -> str: ...


def digest(file: FileVersion) -> str:
    return hashlib.sha256(f"{file.name}\0{file.version}".encode()).hexdigest()


def version_fields(job: Job, plan: Plan) -> tuple[Field, ...]:
    """The key and the delta columns, which together with a row's file say which version of which row it is."""
    delta = (plan.shape.fed_by(name) for term in job.delta_columns for name in term)
    return tuple(dict.fromkeys((*plan.shape.key_fields, *filter(None, delta))))


def _is_listed_as(file: FileVersion, entry: Entry) -> bool:
    if entry.last_seen:
        return entry.last_seen == digest(file)
    # Releases 0.1 and 0.2 stored a local file's version without the part after the @.
    return entry.digest in (digest(file), digest(replace(file, version=file.version.partition("@")[0])))


def entry_of(file: FileVersion, ledger: Mapping[str, Entry]) -> Entry | None:
    """Returns the file's ledger entry, but only if this version is known to be the last one loaded under its name."""
    entry = ledger.get(file.name)
    return entry if entry and _is_listed_as(file, entry) else None


def has_same_content(file: FileVersion, entry: Entry, inspector: Inspector) -> bool:
    """Whether the file has the content of a ledger entry. The cheapest available test is tried first."""
    in_like_folders = _folder_values(file.name) == _folder_values(entry.name)
    if entry.checksum and in_like_folders and inspector.checksum(file) == entry.checksum:
        return True
    start = inspector.start(file) if entry.content else None
    alike = start and entry.content and start.first_rows == entry.content.first_rows
    return bool(alike) and inspector.content(file) == entry.content


def _folder_values(name: str) -> list[str]:
    return re.findall(r"[^/]*=[^/]*(?=/)", name)


@frozen
class Rules:
    keyed: bool
    on_file_change: str | None
    replaces: bool
    """The files that are read become the whole of ODS."""
    cut_off: Collection[str] = ()


def in_order_of_arrival(
    files: Sequence[FileVersion],
    present: Sequence[FileVersion],
    ledger: Mapping[str, Entry],
    now: datetime,
    rules: Rules,
    inspector: Inspector | None,
) -> tuple[tuple[FileVersion, ...], Deliveries]:
    """Returns the files to read, and how they relate to the files that were loaded before.

    Each file is dated by its arrival, which is its own date, moved if need be to just after the files that were loaded
    before it. With no `inspector`, every file that the ledger does not list is a new delivery.
    """
    if rules.replaces and not rules.keyed:
        # The order does not matter and no earlier row stays, so the files are compared only with each other.
        ledger = {}
    listed = {file.name: entry for file in present if (entry := entry_of(file, ledger))}
    files = [file for file in files if not (file.name in listed and listed[file.name].superseded)]
    new = sorted((file for file in files if file.name not in listed), key=lambda file: (file.modified, file.name))
    matcher = _Matcher(new, {file.name: file for file in present if file.name in listed}, ledger, rules, inspector)
    matcher.match()
    # Each new version succeeds the loaded version of the same name, unless that version was renamed.
    follows = {old: name for old, name in matcher.renames.items() if name not in matcher.same_as}
    follows |= {f.name: f.name for f in new if f.name in ledger and f.name not in matcher.renames}
    changed = _changed_versions(follows, {file.name: file for file in new}, ledger, rules, inspector)
    replaced = tuple(each for each in changed if rules.on_file_change == "replace" or each.old in rules.cut_off)
    if replaced:
        # A key that a replaced version had may go back to its row in another file.
        matcher.read_again += (file for file in present if file.name in listed)

    reading = {file.name: file for file in (*files, *matcher.read_again) if file.name not in matcher.superseded}
    entries = {name: entry for name, entry in (listed | matcher.same_as).items() if name in reading}
    latest = max((entry.arrived_at or entry.loaded_at for entry in ledger.values()), default=None)
    dates = {name: entry.arrived_at for name, entry in entries.items() if entry.arrived_at}
    dates |= _arrival_dates(
        ((entry.loaded_at, reading[name]) for name, entry in entries.items() if name not in dates), None
    )
    dates |= _arrival_dates(((now, file) for name, file in reading.items() if name not in dates), latest)
    ordered = sorted((replace(f, modified=dates[f.name]) for f in reading.values()), key=lambda f: (f.modified, f.name))
    with_rows = ledger.keys() | set(matcher.renames.values()).difference(matcher.same_as)
    overwritten = {
        name for old, name in follows.items() if rules.on_file_change == "append" and old not in rules.cut_off
    }
    overwritten |= {matcher.renames.get(name, name) for name, entry in ledger.items() if entry.overwritten}
    there = {file.name for file in present}
    return tuple(ordered), Deliveries(
        latest,
        again=tuple(file.name for file in new if file.name in reading and file.name in with_rows),
        renames=tuple(
            Rename(old, name, ledger[old].arrived_at) for old, name in matcher.renames.items() if old != name
        ),
        checksums={name: entry.checksum for name, entry in listed.items() if name in reading and entry.checksum},
        modified={name: file.modified for name, file in reading.items()},
        superseded=tuple(matcher.superseded.values()),
        missing={name: not entry.missing for name, entry in ledger.items() if entry.missing == (name in there)},
        changed=changed,
        replaced=replaced,
        overwritten=() if rules.replaces else tuple(name for name in reading if name in overwritten),
    )


def _changed_versions(
    follows: Mapping[str, str],
    new: Mapping[str, FileVersion],
    ledger: Mapping[str, Entry],
    rules: Rules,
    inspector: Inspector | None,
) -> tuple[Rename, ...]:
    """Returns the loaded versions that a new file succeeds and whose keys that file may lack.

    Under `replace`, a file that has only grown is left out, which saves reading all the other files again.
    """
    if not rules.keyed or rules.replaces:
        return ()

    def has_only_grown(old: str) -> bool:
        content = ledger[old].content
        if not (content and inspector and rules.on_file_change == "replace"):
            return False
        return inspector.beginnings(new[follows[old]], [content.rows]).get(content.rows) == content.digest

    return tuple(Rename(old, name, ledger[old].arrived_at) for old, name in follows.items() if not has_only_grown(old))


def _arrival_dates(seen: Iterable[tuple[datetime, FileVersion]], after: datetime | None) -> dict[str, datetime]:
    """Gives the files strictly ascending dates of arrival, all later than `after`.

    `seen` pairs each file with the time at which a run first saw it, which caps the file's own date.
    """
    dates = {}
    for moment, file in sorted(seen, key=lambda pair: (pair[0], pair[1].modified, pair[1].name)):
        own = min(file.modified, moment)
        dates[file.name] = after = own if after is None else max(own, after + _TICK)
    return dates


class _Matcher:
    """Compares each new file with the files that were loaded, and with the new files before it."""

    def __init__(
        self,
        new: Sequence[FileVersion],
        unchanged: Mapping[str, FileVersion],
        ledger: Mapping[str, Entry],
        rules: Rules,
        inspector: Inspector | None,
    ) -> None:
        self._new, self._unchanged, self._rules, self._inspector = new, unchanged, rules, inspector
        by_arrival = sorted(ledger.values(), key=lambda entry: entry.arrived_at or entry.loaded_at)
        self._loaded = {entry.name: entry for entry in by_arrival if not entry.superseded}
        self.same_as: dict[str, Entry] = {}
        """The new files that only repeat a loaded file, each with the entry whose place in the order it takes."""
        self.renames: dict[str, str] = {}
        """For each old file name, the name that its rows get."""
        self.superseded: dict[str, tuple[FileVersion, FileContent]] = {}
        self.read_again: list[FileVersion] = []
        self._beginnings: dict[FileVersion, dict[int, str | None]] = {}

    def match(self) -> None:
        if inspector := self._inspector:
            self._find_renames(inspector)
            rest = [file for file in self._new if file.name not in self.same_as]
            if self._rules.keyed:
                self._find_copies(rest, inspector)
            elif self._rules.on_file_change != "append":
                self._find_overlaps(rest, inspector)

    def _find_renames(self, inspector: Inspector) -> None:
        gone = [entry for entry in self._loaded.values() if entry.name not in self._unchanged and not entry.missing]
        by_start = _by_first_rows(gone)
        by_checksum = {entry.checksum: entry for entry in gone if entry.checksum and not entry.content}
        # A digest includes the name, so an entry with no content costs a hash for each new file. Only the most recently
        # loaded of those entries are tried.
        unread = [entry for entry in gone if not entry.content][-max(1, 50_000 // max(1, len(self._new))) :]
        changed = {entry.unloaded: entry for entry in gone if entry.unloaded not in (None, entry.content)}
        for file in self._new:
            start = inspector.start(file) if by_start else None
            alike = by_start.get(start.first_rows, []) if start else []
            summed = by_checksum.get(inspector.checksum(file)) if by_checksum else None
            moved = [entry for entry in unread if _was_moved(entry, file)]
            for entry in (*moved, *filter(None, [summed]), *_likeliest_first(alike, file)):
                free = entry.name not in self.renames and entry.name != file.name
                if free and (entry in moved or has_same_content(file, entry, inspector)):
                    if not self._rules.keyed or entry in moved or self._is_same_delivery(entry, file, is_gone=True):
                        self.same_as[file.name], self.renames[entry.name] = entry, file.name
                    break
            else:
                # The file came again under its old name, and was renamed before that version was loaded.
                if changed and (content := inspector.content(file)) and (earlier := changed.pop(content, None)):
                    self.renames.setdefault(earlier.name, file.name)

    def _find_copies(self, new: Sequence[FileVersion], inspector: Inspector) -> None:
        """Finds copies of earlier files in a job with a key.

        Loading a copy would set values back, so a copy is a delivery only if it has a new date and the job says so.
        """
        by_start = _by_first_rows(self._loaded.values())
        by_size: dict[int, list[FileVersion]] = {}
        for at, file in enumerate(new):
            start = inspector.start(file) if by_start else None
            alike = _likeliest_first(by_start.get(start.first_rows, []) if start else [], file)
            entry = next((e for e in alike if e.name != file.name and has_same_content(file, e, inspector)), None)
            if entry and self._is_same_delivery(entry, file, is_gone=False):
                self.same_as[file.name] = entry
            elif not entry and self._rules.on_file_change is None:
                twins = (other for other in reversed(by_size.get(file.size, [])) if _are_equal(other, file, inspector))
                if (twin := next(twins, None)) and twin != new[at - 1] and twin.modified != file.modified:
                    raise _ambiguous_copy_error(file.name, twin.name, is_gone=False)
            by_size.setdefault(file.size, []).append(file)

    def _is_same_delivery(self, entry: Entry, file: FileVersion, is_gone: bool) -> bool:
        """For a job with a key, whether a file that has an entry's content is that same delivery and not a new one."""
        if _kept_its_date(entry, file):
            return True
        policy = self._rules.on_file_change
        others_since = entry.name != next(reversed(self._loaded)) or file != self._new[0]
        if policy is None and others_since:
            raise _ambiguous_copy_error(file.name, entry.name, is_gone)
        return is_gone and policy != "append"

    def _find_overlaps(self, new: Sequence[FileVersion], inspector: Inspector) -> None:
        """Finds the files that begin with all the rows of another file. With no key, those rows would load twice."""
        if not self._loaded and len(new) < 2:
            return
        contents = {name: entry.content for name, entry in self._loaded.items() if entry.content and entry.content.rows}
        loaded: dict[str, list[str]] = {}
        for name, content in contents.items():
            loaded.setdefault(content.first_row, []).append(name)
        earlier: dict[str, list[FileVersion]] = {}
        for file in new:
            if not (start := inspector.start(file)) or not start.rows:
                continue
            # A loaded file that came again has left its rows in ODS, so it counts with both of its versions.
            rivals = [_Rival(name, contents[name], self._loaded[name]) for name in loaded.get(start.first_row, [])]
            rivals = [rival for rival in rivals if self.renames.get(rival.name, rival.name) != file.name]
            for other in earlier.get(start.first_row, []):
                if other.name not in self.superseded and (theirs := inspector.content(other)):
                    rivals.append(_Rival(other.name, theirs, None, other))
            rivals = [rival for rival in rivals if rival.content.may_overlap(start)]
            if rivals and (own := inspector.content(file)):
                self._settle_overlaps(_Rival(file.name, own, None, file), rivals, inspector)
            earlier.setdefault(start.first_row, []).append(file)

    def _settle_overlaps(self, own: "_Rival", rivals: Sequence["_Rival"], inspector: Inspector) -> None:
        assert own.file
        rows, moved = own.content.rows, {file.name: file for file in self._new if file.name in self.same_as}
        holders = []
        for rival in rivals:
            name = self.renames.get(rival.name, rival.name) if rival.entry else rival.name
            file = rival.file or moved.get(name) or self._unchanged.get(name)
            holders.append(replace(rival, name=name, file=None if name in self.superseded else file))
        longer = [rival for rival in holders if rival.file and rival.content.rows >= rows]
        for rival in sorted(longer, key=lambda rival: rival.content.rows > rows):
            assert rival.file
            is_longer = rival.content.rows > rows
            found = self._beginning(rival.file, own.content, inspector) if is_longer else rival.content.digest
            if found == own.content.digest:
                return self._supersede(own, rival)
        counts = {rival.content.rows for rival in holders if rival.content.rows < rows}
        beginnings = {**inspector.beginnings(own.file, counts), rows: own.content.digest}
        for rival in holders:
            if beginnings.get(rival.content.rows) == rival.content.digest:
                self._supersede(rival, own)
        return None

    def _beginning(self, file: FileVersion, short: FileContent, inspector: Inspector) -> str | None:
        """Returns the digest of as many of the file's first rows as `short` has.

        One read serves all the new files that start like `short`, so that a file is not read again for each of them.
        """
        known = self._beginnings.setdefault(file, {})
        if short.rows not in known:
            alike = (new for new in self._new if (start := inspector.start(new)) and _starts_like(start, short))
            counts = {short.rows, *(content.rows for content in map(inspector.content, alike) if content)}
            known |= dict.fromkeys(counts) | dict(inspector.beginnings(file, counts))
        return known[short.rows]

    def _supersede(self, short: "_Rival", long: "_Rival") -> None:
        """The longer file takes the place of the shorter one."""
        if self._rules.on_file_change is None:
            relation = (
                "has the same rows as" if short.content.rows == long.content.rows else "begins with all the rows of"
            )
            raise ParameterError(
                f"{long.name} {relation} {short.name}, so loading both would double them. ODS is untouched.",
                "Remove the copy, or set on_file_change to replace to load those rows once, or to append to load both.",
                parameter="on_file_change",
            )
        if short.file:
            self.superseded[short.name] = short.file, short.content
            self.renames = {old: long.name if name == short.name else name for old, name in self.renames.items()}
        old = short.entry.name if short.entry else short.name
        if old in self._loaded and (short.entry or old not in self.renames):
            self.renames[old] = long.name
            self.read_again += filter(None, [long.file])


@frozen
class _Rival:
    """Rows that a new file may repeat: those of a ledger entry, or of another new file."""

    name: str
    content: FileContent
    entry: Entry | None
    file: FileVersion | None = None
    """The file that holds these rows now, if it is there."""


def _starts_like(start: FileContent, other: FileContent) -> bool:
    """Whether two files may overlap, and are either both shorter than `START_ROWS` or both at least that long."""
    return start.may_overlap(other) and (start.rows < START_ROWS) == (other.rows < START_ROWS)


def _by_first_rows(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.content and entry.content.rows:
            groups.setdefault(entry.content.first_rows, []).append(entry)
    return groups


def _kept_its_date(entry: Entry, file: FileVersion) -> bool:
    """Whether the file has the entry's date, or the date that the entry had before it was sent again."""
    dates = entry.modified_at, entry.arrived_at
    return any(date and abs(date - file.modified) < timedelta(seconds=1) for date in dates)


def _likeliest_first(entries: Sequence[Entry], file: FileVersion) -> list[Entry]:
    """Orders entries that may have the file's content: those with its date first, and then the latest to arrive."""
    return sorted(entries, key=lambda entry: _kept_its_date(entry, file))[::-1]


def _was_moved(entry: Entry, file: FileVersion) -> bool:
    """Whether a local file is a moved copy of an entry with no recorded content, judged by its size, date and ends."""
    as_listed = replace(file, name=entry.name, version=file.version.partition("@")[0])
    return entry.digest == digest(as_listed) and _folder_values(file.name) == _folder_values(entry.name)


def _are_equal(one: FileVersion, other: FileVersion, inspector: Inspector) -> bool:
    first, second = inspector.start(one), inspector.start(other)
    alike = first and second and first.rows and first.first_rows == second.first_rows
    return bool(alike) and inspector.content(one) == inspector.content(other)


def _ambiguous_copy_error(name: str, earlier: str, is_gone: bool) -> ParameterError:
    otherwise = "to replace if it is that file under a new name" if is_gone else "remove it if it is a copy"
    return ParameterError(
        f"{name} has the same rows as {earlier}, and other files have come since. ODS is untouched.",
        f"Set on_file_change to append if it is meant to set their values back, or {otherwise}.",
        parameter="on_file_change",
    )
