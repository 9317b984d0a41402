"""The differences between the databases that SQLAlchemy reads. A database that is not listed gets standard SQL."""

from collections.abc import Mapping
from dataclasses import field

from sqlglot import Dialect

from oceanload.model import types
from oceanload.model.types import DataType
from oceanload.runtime.frozen import frozen
from oceanload.sources.cursor import verbatim
from oceanload.sources.cursor.hashing import DB2, HANA, ORACLE, SQL_SERVER, Hashing
from oceanload.sources.sql.failures import CONNECT_SECONDS


@frozen
class Flavour:
    title: str
    sqlglot: str = verbatim.NAME
    driver: str | None = None
    """The driver that the extra of the same name as the URL's scheme installs."""
    connect_args: Mapping[str, int] = field(default_factory=dict)
    begin: tuple[str, ...] = ()
    """Statements to run before each query."""
    snapshot: tuple[str, ...] = ()
    """Statements that begin a snapshot transaction. This is empty if the database has no such transactions."""
    clock: str | None = None
    """A query that selects the local time and the time in UTC."""
    functions: str = ""
    """The database's own read-only functions that sqlglot may not know, separated by spaces."""
    types: Mapping[str, DataType] = field(default_factory=dict)
    """Type overrides, by the name of SQLAlchemy's type, for types whose base class would give the wrong result."""
    outputs: Mapping[str, str] = field(default_factory=dict)
    """Expressions that select values which the driver would round or cannot fetch, by the name of the type."""
    singles: tuple[str, ...] = ()
    """Types with 32-bit floats."""
    finer: tuple[str, ...] = ()
    """Types that may count in steps finer than a microsecond."""
    hashing: Hashing | None = None
    sorted_rows: int | None = None
    """The most rows to ask for in key order, where the database sorts a whole result before it sends the first row."""
    date: str = "DATE '{}'"
    datetime: str = "TIMESTAMP '{}'"
    timestamp: str = "TIMESTAMP '{} +00:00'"
    binary: str = "X'{}'"
    login_codes: tuple[int | str, ...] = ()
    """Errors of a login that a retry will not cure."""
    transient_codes: tuple[int | str, ...] = ()
    """Errors of a query that a retry may cure, besides those that SQLAlchemy knows as a lost connection."""


_READ_ONLY = "SET TRANSACTION READ ONLY"
# All the queries of a read-only transaction see the moment at which it began.
_ORACLE_BEGIN = ("ALTER SESSION SET NLS_SORT = BINARY NLS_COMP = BINARY", _READ_ONLY)
_ORACLE_MOMENT = "'SYYYY-MM-DD HH24:MI:SS.FF9'"
# SQLAlchemy fetches a NUMBER of no precision as text, but an Oracle FLOAT, which is a decimal too, as a float.
_ORACLE_DECIMALS = ("NUMBER", "FLOAT", "REAL", "DOUBLE_PRECISION")

FLAVOURS = {
    "hana": Flavour(
        "SAP HANA",
        driver="hdbcli",
        connect_args={"connectTimeout": CONNECT_SECONDS * 1000},
        begin=(_READ_ONLY,),
        snapshot=("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", _READ_ONLY),
        clock="SELECT CURRENT_TIMESTAMP, CURRENT_UTCTIMESTAMP FROM DUMMY",
        functions="""abap_alphanum abap_lower abap_numc abap_upper add_nano100 add_seconds add_workdays add_years
            bintohex bitand dayname dayofmonth days_between hextobin isoweek lcase localtoutc locate map mod monthname
            months_between nano100_between seconds_between substr_after substr_before to_alphanum to_bigint to_binary
            to_decimal to_double to_int to_integer to_nvarchar to_seconddate to_smallint to_time to_timestamp ucase
            utctolocal weekday workdays_between years_between""",
        outputs={
            "TIMESTAMP": "TO_VARCHAR({}, 'YYYY-MM-DD HH24:MI:SS.FF7')",
            "SECONDDATE": "TO_VARCHAR({}, 'YYYY-MM-DD HH24:MI:SS')",
            "DATE": "TO_VARCHAR({}, 'YYYY-MM-DD')",
            "TIME": "TO_VARCHAR({}, 'HH24:MI:SS')",
        },
        singles=("REAL",),
        finer=("TIMESTAMP",),
        hashing=HANA,
        sorted_rows=2_000_000,
        login_codes=(10, 414, 415, 416, 663),
        transient_codes=(4, 129, 131, 133, 139, 613, -10807),
    ),
    "mssql": Flavour(
        "SQL Server",
        "tsql",
        driver="pymssql",
        connect_args={"login_timeout": CONNECT_SECONDS},
        clock="SELECT SYSDATETIME(), SYSUTCDATETIME()",
        functions="datalength isdate isnumeric patindex str switchoffset sysdatetimeoffset todatetimeoffset",
        types={
            "MONEY": DataType("decimal", 19, 4),
            "SMALLMONEY": DataType("decimal", 10, 4),
            "DATETIMEOFFSET": types.TIMESTAMP,
        },
        outputs={
            **dict.fromkeys(("DATETIME", "DATETIME2", "TIME", "DATE"), "CONVERT(varchar(40), {}, 121)"),
            "DATETIMEOFFSET": "CONVERT(varchar(40), {}, 127)",
            **dict.fromkeys(("XML", "NullType"), "CAST({} AS nvarchar(max))"),
            "SQL_VARIANT": "CONVERT(nvarchar(max), {}, 126)",
        },
        singles=("REAL",),
        finer=("DATETIME2", "DATETIMEOFFSET", "TIME"),
        date="CAST('{}' AS date)",
        datetime="CAST('{}' AS datetime2)",
        timestamp="CAST('{} +00:00' AS datetimeoffset)",
        binary="0x{}",
        hashing=SQL_SERVER,
        login_codes=(4060, 18452, 18456, 18486, 18487, 18488, "28000"),
        transient_codes=(596, 601, 701, 1205, 1222, 20003, 20004, 20006, 20017, 20047, 40197, 40501, 40613, "40001"),
    ),
    "oracle": Flavour(
        "Oracle",
        "oracle",
        driver="oracledb",
        connect_args={"tcp_connect_timeout": CONNECT_SECONDS, "expire_time": 1},
        begin=_ORACLE_BEGIN,
        snapshot=_ORACLE_BEGIN,
        clock="SELECT CAST(SYSTIMESTAMP AS TIMESTAMP), SYS_EXTRACT_UTC(SYSTIMESTAMP) FROM DUAL",
        functions="bitand from_tz hextoraw numtodsinterval numtoyminterval rawtohex sys_extract_utc to_nchar",
        types={"INTEGER": DataType("decimal", 38, 0), **dict.fromkeys(_ORACLE_DECIMALS[1:], types.TEXT)},
        outputs={
            **dict.fromkeys(_ORACLE_DECIMALS, "CAST({} AS NUMBER)"),
            "DATE": "TO_CHAR({}, 'SYYYY-MM-DD HH24:MI:SS')",
            "TIMESTAMP": f"TO_CHAR({{}}, {_ORACLE_MOMENT})",
            "TIMESTAMP WITH TIME ZONE": "TO_CHAR(SYS_EXTRACT_UTC({}), 'SYYYY-MM-DD HH24:MI:SS.FF9\"Z\"')",
            "INTERVAL": "TO_CHAR({})",
        },
        singles=("BINARY_FLOAT",),
        finer=("TIMESTAMP", "TIMESTAMP WITH TIME ZONE"),
        binary="HEXTORAW('{}')",
        hashing=ORACLE,
        login_codes=(1005, 1017, 1045, 28000, 28001),
        transient_codes=(54, 60, 1013, 1089, 1466, 1555, 1652, 4031, 8103),
    ),
    "db2": Flavour(
        "Db2",
        driver="ibm_db",
        clock="SELECT CURRENT TIMESTAMP, CURRENT TIMESTAMP - CURRENT TIMEZONE FROM SYSIBM.SYSDUMMY1",
        functions="add_days add_years char days days_between digits locate mod posstr strip varchar varchar_format",
        types={"DOUBLE": types.FLOAT},
        outputs={
            "TIMESTAMP": "VARCHAR_FORMAT({}, 'YYYY-MM-DD HH24:MI:SS.FF12')",
            "TIME": "CHAR({}, JIS)",
            "DECFLOAT": "VARCHAR({})",
        },
        singles=("REAL",),
        finer=("TIMESTAMP",),
        date="DATE('{}')",
        datetime="TIMESTAMP('{}')",
        binary="BX'{}'",
        hashing=DB2,
        login_codes=(-1013, -1060, -30061, -30082),
        transient_codes=(-904, -911, -913, -952, -1224, -1229, -30081, -30108),
    ),
}


def flavour_of(backend: str) -> Flavour:
    if backend in FLAVOURS:
        return FLAVOURS[backend]
    name = {"postgresql": "postgres", "mariadb": "mysql"}.get(backend, backend)
    return Flavour(backend, name if Dialect.get(name) else verbatim.NAME)
