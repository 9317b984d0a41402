"""oceanload beside dlt and beside psql's binary COPY, on a throwaway PostgreSQL. Prints a Markdown table.

Usage: make bench [WORK="loads share mysql extraction large wide small many cold"] [ROUNDS=5]
"""

import compileall
import itertools
import json
import os
import shutil
import sys
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cold_start
from measure import HERE, OCEANLOAD, Cost, EarlierHome, Home, median, require_equal, timed
from tables import CHANGED, FIRST, QUIET, SILENT, VERIFY, change, copy_to_mariadb, execute, fill, small_tables, unseen

from support.mariadb import start_mariadb
from support.postgres import start_postgres
from support.tools import REPOSITORY, TOOLS

ROUNDS = int(os.environ.get("ROUNDS") or 5)
SHORT_ROUNDS = 3 * ROUNDS
"""For what takes about a second, which a busy neighbour upsets most."""
LONG_ROUNDS = (ROUNDS + 1) // 2
ROWS = 1_000_000
DLT = TOOLS / "dlt" / "bin" / "python"
MSEG = {"job_name": "mseg", "additional_filter": "incremental", "delta_columns": "changed_at"}
COUNTS = {FIRST: (ROWS, 0, 0), CHANGED: (0, 10_000, 0), QUIET: (0, 0, 0), SILENT: (0, 15, 15)}
Line = tuple[str, str, str, str, bool]
"""The work, what was measured, the result, the target, and whether it is met."""


class Bench:
    def __init__(self, server, scratch: Path) -> None:
        self.server, self.scratch = server, scratch

    def folder(self) -> Path:
        return self.scratch / uuid.uuid4().hex

    def loads(self) -> Iterator[Line]:
        costs: dict[tuple[str, str], list[Cost]] = defaultdict(list)
        with self.server.database() as url:
            fill(url, ROWS)
            numbers = itertools.count()
            for done in range(ROUNDS):
                self.tidy()
                home, theirs = Home(self.folder(), url, [MSEG]), self.folder()
                theirs.mkdir()
                for work in (FIRST, *(CHANGED, QUIET) * (SHORT_ROUNDS // ROUNDS), SILENT):
                    change(url, work, next(numbers))
                    wanted = (ROWS - 15 * done, 0, 0) if work == FIRST else COUNTS[work]
                    costs[work, "ours"].append(counted(home, wanted))
                    costs[work, "dlt"].append(with_dlt(url, theirs, "replace" if work == SILENT else "merge"))
                require_equal(url, ["mseg"], (sys.executable, home.warehouse), (DLT, theirs / "warehouse.duckdb"))
                costs[VERIFY, "ours"].append(timed(OCEANLOAD, "verify", "mseg", **home.env))
        for work, target in {FIRST: 2.2, CHANGED: 1.5, QUIET: 3, SILENT: 6}.items():
            yield beside_dlt(work, median(costs[work, "ours"]), median(costs[work, "dlt"]), target)
        verify = median(costs[VERIFY, "ours"])
        ratio = verify.seconds / median(costs[FIRST, "ours"]).seconds
        yield VERIFY, shown(verify), f"{ratio:.2f}× the first load", "at most 1.5×", ratio <= 1.5

    def share(self) -> Iterator[Line]:
        """The warehouse's share of a delta beside that of release 0.2.0, and then an undo of the last delta."""
        release, seconds = self.folder(), defaultdict(list)
        release.mkdir()
        timed("git", "-C", REPOSITORY, "archive", "-o", release / "0.2.0.tar", "c546915", "functions")
        shutil.unpack_archive(release / "0.2.0.tar", release)
        with self.server.database() as url:
            fill(url, ROWS)
            homes = {"ours": Home(self.folder(), url, [MSEG])}
            homes["0.2.0"] = EarlierHome(self.folder(), url, [MSEG], PYTHONPATH=str(release / "functions"))
            for home in homes.values():
                home.run("mseg")
            for number in range(SHORT_ROUNDS):
                change(url, CHANGED, number)
                for name, home in homes.items():
                    cost = timed(sys.executable, HERE / "warehouse_share.py", "mseg", **home.env)
                    found = json.loads(cost.output)
                    assert found["updated"] == 10_000, found
                    seconds[name].append(Cost(found["seconds"], cost.megabytes))
            execute(url, "CREATE SCHEMA earlier", "CREATE TABLE earlier.mseg AS TABLE mseg")
            change(url, SILENT, 0)
            change(url, CHANGED, SHORT_ROUNDS)
            counted(homes["ours"], (0, 10_015, 15))
            undo = timed(OCEANLOAD, "undo", "mseg", **homes["ours"].env)
            execute(url, "DROP TABLE mseg", "ALTER TABLE earlier.mseg SET SCHEMA public")
            require_equal(url, ["mseg"], (sys.executable, homes["ours"].warehouse))
        ours, theirs = median(seconds["ours"]), median(seconds["0.2.0"])
        measured, ratio = f"{shown(ours)}; 0.2.0 {shown(theirs)}", ours.seconds / theirs.seconds
        yield "DuckDB's share of 10,000 changed rows", measured, f"{ratio:.2f}× the time", "at most 0.5×", ratio <= 0.5
        yield within("Undo of 10,030 changes in 1M rows", undo, 700)

    def mysql(self) -> Iterator[Line]:
        costs: dict[tuple[str, str], list[Cost]] = defaultdict(list)
        with self.server.database() as origin, start_mariadb() as server, server.database() as url:
            fill(origin, ROWS)
            copy_to_mariadb(origin, server, url)
            for done in range(LONG_ROUNDS):
                self.tidy()
                home, theirs = Home(self.folder(), url, [MSEG]), self.folder()
                theirs.mkdir()
                costs[FIRST, "ours"].append(counted(home, (ROWS - 15 * done, 0, 0)))
                costs[FIRST, "dlt"].append(with_dlt(url, theirs, "merge"))
                execute(origin, unseen(done))
                for statement in unseen(done).split(";"):
                    server.execute(statement.replace("mseg", f"{url.rpartition('/')[2]}.mseg"))
                costs[SILENT, "ours"].append(counted(home, COUNTS[SILENT]))
                costs[SILENT, "dlt"].append(with_dlt(url, theirs, "replace"))
                require_equal(origin, ["mseg"], (sys.executable, home.warehouse), (DLT, theirs / "warehouse.duckdb"))
        for work, target in {FIRST: 1, SILENT: 2}.items():
            yield beside_dlt(f"{work}, from MariaDB", median(costs[work, "ours"]), median(costs[work, "dlt"]), target)

    def extraction(self) -> Iterator[Line]:
        ours, floor = [], []
        with self.server.database() as url:
            fill(url, ROWS)
            for _ in range(ROUNDS):
                ours.append(Home(self.folder(), url, [MSEG]).extract("mseg", ROWS))
                floor.append(timed("psql", "-Xo", self.folder(), "-c", "COPY mseg TO STDOUT (FORMAT binary)", url))
        ratio = median(ours).seconds / median(floor).seconds
        measured = f"{shown(median(ours))}; psql {median(floor).seconds:.2f} s"
        yield "Extraction alone, 1M rows", measured, f"{ratio:.2f}× psql", "at most 2×", ratio <= 2

    def large(self) -> Iterator[Line]:
        costs: dict[tuple[str, int], list[Cost]] = defaultdict(list)
        for times in (1, 10):
            with self.server.database() as url:
                fill(url, times * ROWS)
                for done in range(LONG_ROUNDS):
                    self.tidy()
                    home = Home(self.folder(), url, [MSEG])
                    wanted = COUNTS | {FIRST: (times * ROWS - 15 * done, 0, 0), CHANGED: (0, times * 10_000, 0)}
                    for work in COUNTS:
                        change(url, work, done)
                        costs[work, times].append(counted(home, wanted[work]))
                if times == 10:
                    require_equal(url, ["mseg"], (sys.executable, home.warehouse))
                    extract = Home(self.folder(), url, [MSEG]).extract("mseg", 10 * ROWS - 15 * LONG_ROUNDS)
        yield within("Extraction of 10M rows", extract, 300)
        yield within("Whole run of 10M rows", median(costs[FIRST, 10]), 700)
        for work, name in zip(COUNTS, ("First load", "1% changed", QUIET, SILENT), strict=True):
            one, ten = median(costs[work, 1]), median(costs[work, 10])
            ratio = ten.seconds / one.seconds
            yield (
                f"{name}, at 10M rows",
                f"{shown(ten)}; at 1M {shown(one)}",
                f"{ratio:.1f}× the time",
                "at most 10×",
                ratio <= 10,
            )

    def wide(self) -> Iterator[Line]:
        kinds = ("left(md5((i + {0})::text), 12)", "((i * {0}) / 100.0)::numeric(15,2)", "date '2020-01-01' + i % {0}")
        columns = ", ".join(f"{kinds[n % 3].format(n)} AS c{n}" for n in range(1, 210))
        megabyte = "(SELECT string_agg(md5(i || '-' || j), '') FROM generate_series(1, 32768) j)"
        tables = {"210 columns": (columns, 200_000), "Rows with 1 MB of text": (f"{megabyte} AS text", 1000)}
        for work, (selected, rows) in tables.items():
            with self.server.database() as url:
                create = f"CREATE TABLE t AS SELECT i, {selected} FROM generate_series(1, {rows}) i"
                execute(url, create, "ALTER TABLE t ADD PRIMARY KEY (i)", "ANALYZE t")
                cost = Home(self.folder(), url, [{"job_name": "t"}]).extract("t", rows)
            yield within(f"{work}, extraction of {rows:,} rows", cost, 500)

    def small(self) -> Iterator[Line]:
        ours, theirs = [], {"connectorx": [], "pyarrow": []}
        with self.server.database() as url:
            names = small_tables(url, 200)
            for _ in range(ROUNDS):
                home = Home(self.folder(), url, [{"job_name": name} for name in names])
                ours.append(home.run(*names))
                for backend, costs in theirs.items():
                    (folder := self.folder()).mkdir()
                    costs.append(timed(DLT, HERE / "with_dlt.py", url, folder, backend))
                    require_equal(url, names, (DLT, folder / "warehouse.duckdb"))
                require_equal(url, names, (sys.executable, home.warehouse))
        fastest = min(map(median, theirs.values()), key=lambda cost: cost.seconds)
        yield beside_dlt("200 tables of 100 rows", median(ours), fastest, 2.5)

    def many(self) -> Iterator[Line]:
        with self.server.database() as url:
            names = small_tables(url, 500)
            home = Home(self.folder(), url, [{"job_name": name} for name in names])
            cost = home.run(*names)
            require_equal(url, names, (sys.executable, home.warehouse))
        yield within("500 tables of 100 rows", cost, 300)

    def cold(self) -> Iterator[Line]:
        ours, bare = defaultdict(list), defaultdict(list)
        # The archive that is deployed holds no bytecode, so every start compiles our modules.
        source = shutil.copytree(REPOSITORY / "functions", self.folder(), ignore=shutil.ignore_patterns("__pycache__"))
        deployed = {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": "1"}
        with self.server.database() as url, self.server.database() as control:
            fill(url, 100)
            timed(OCEANLOAD, "init", OCEANLOAD_HOME=str(self.folder()), OCEANLOAD_CONTROL_URL=control)
            home = Home(self.folder(), url, [MSEG], OCEANLOAD_CONTROL_URL=control)
            home.run("mseg")
            for _ in range(SHORT_ROUNDS):
                body = {"job": "mseg"}
                for name in cold_start.CLIENTS:
                    cost = cold_start.first_reply(source / "main.py", name, body, **home.env, **deployed)
                    body["run_id"] = json.loads(cost.output)["run_id"]
                    ours[name].append(cost)
                    bare[name].append(cold_start.bare(self.scratch, name))
        for name in ours:
            own, floor = median(ours[name]).seconds, median(bare[name]).seconds
            measured = f"{own:.2f} s; bare {floor:.2f} s"
            yield f"Cold start of `{name}`", measured, f"{own / floor:.2f}× bare", "under 2×", own < 2 * floor

    def tidy(self) -> None:
        shutil.rmtree(self.scratch)
        self.scratch.mkdir()


def counted(home: Home, wanted: tuple[int, int, int]) -> Cost:
    cost = home.run("mseg")
    (run,) = json.loads(cost.output)["jobs"]
    assert ((run["rows_inserted"], run["rows_updated"], run["rows_deleted"]), run["in_step"]) == (wanted, True), run
    return cost


def with_dlt(url: str, folder: Path, disposition: str) -> Cost:
    return timed(DLT, HERE / "with_dlt.py", url, folder, "connectorx", "mseg", disposition)


def shown(cost: Cost) -> str:
    spread = f" ({cost.fastest:.2f} to {cost.slowest:.2f})" if cost.slowest > cost.fastest else ""
    return f"{cost.seconds:.2f} s{spread}, {cost.megabytes:,.0f} MB"


def beside_dlt(work: str, ours: Cost, theirs: Cost, target: float) -> Line:
    ratio = theirs.seconds / ours.seconds
    return work, f"{shown(ours)}; dlt {shown(theirs)}", f"{ratio:.2f}× as fast", f"at least {target}×", ratio >= target


def within(work: str, cost: Cost, megabytes: int) -> Line:
    return work, f"{cost.seconds:.1f} s", f"{cost.megabytes:,.0f} MB", f"{megabytes:,} MB", cost.megabytes <= megabytes


def main(works: list[str]) -> None:
    # As pip leaves an installed package, and as dlt's is.
    compileall.compile_dir(REPOSITORY / "functions" / "oceanload", quiet=1)
    print("| Work | Measured | Result | Target | |\n|---|---|---|---|---|")
    with start_postgres() as server, tempfile.TemporaryDirectory() as scratch:
        bench = Bench(server, Path(scratch))
        for work in works or ("loads", "share", "mysql", "extraction", "large", "wide", "small", "many", "cold"):
            for *cells, met in getattr(bench, work)():
                print("|", " | ".join([*cells, "met" if met else "**missed**"]), "|", flush=True)
            bench.tidy()


if __name__ == "__main__":
    main(sys.argv[1:])
