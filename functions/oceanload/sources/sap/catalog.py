"""SAP's procurement tables: their keys, what shows that a row changed, how rows vanish, and their traps."""

from oceanload.model import types
from oceanload.model.job import Job
from oceanload.model.tables import Column, Table
from oceanload.runtime.frozen import frozen

CLIENT = "MANDT"
_OTHER_CLIENT_NAMES = ("MANDANT", "CLIENT", "CLNT", "RCLNT")


@frozen
class Delta:
    """One way to find a table's changes, as `delta_columns` and `delta_via` write it."""

    columns: str
    why: str
    header: str = ""
    """The header table that has the columns. This is empty if the table has them itself."""
    change_class: str = ""
    """The object class of the table's change documents."""
    on: str = ""
    """The columns that name the header, or the object of a change document."""
    if_filled: bool = False
    """Older rows may lack a value."""
    stamps_every_change: bool = False
    """A row with no value has not changed since the field was introduced, so a window can leave it out."""

    @property
    def via(self) -> str:
        other = f"CDHDR:{self.change_class}" if self.change_class else self.header
        return f"{other}({', '.join(self.on.split())})" if other else ""


@frozen
class Known:
    key: str
    """The key's columns after the client column."""
    deltas: tuple[Delta, ...] = ()
    """The ways to find the table's changes, best first."""
    document: str = ""
    """For a table of items, the columns that identify an item's document."""
    partition: str = ""
    """For a large table, dates to partition by, the best first."""
    created: str = ""
    """For documents, a date that tells a deleted row from an archived one."""
    is_master_data: bool = False
    undated: str = "no field of it dependably shows a change"
    """The reason why none of the table's own fields can serve as a delta column."""


def _entered(what: str) -> Delta:
    return Delta("CPUDT+CPUTM", f"that is when {what} was entered")


def _logged(change_class: str, on: str, created: str = "") -> Delta:
    return Delta(created, "it has no dependable change date, and SAP logs its changes", "", change_class, on)


def _order_items(created: str = "") -> tuple[Delta, ...]:
    stamp = Delta(
        "LASTCHANGEDATETIME",
        "a change to any part of an order stamps its header",
        "EKKO",
        on="EBELN",
        stamps_every_change=True,
    )
    return stamp, _logged("EINKBELEG", "EBELN", created)


_ORDER_HISTORY = Delta("CPUDT+CPUTM", "a new row may replace a parked one of its order", "EKBE", on="EBELN")
_VENDOR = (_logged("KRED", "LIFNR", "ERDAT"),)
_POSTING_DATES = "CPUDT|AEDAT|UPDDT"
_STOCK = "postings change its stock and leave no date"
TABLES = {
    "EKKO": Known(
        "EBELN",
        (
            Delta("LASTCHANGEDATETIME", "every change stamps it", stamps_every_change=True),
            _logged("EINKBELEG", "EBELN", "AEDAT"),
        ),
        partition="AEDAT",
        created="AEDAT",
        undated="AEDAT is its creation date",
    ),
    "EKPO": Known(
        "EBELN EBELP",
        _order_items("AEDAT"),
        "EBELN",
        "CREATIONDATE AEDAT",
        created="AEDAT",
        undated="AEDAT misses changes",
    ),
    "EKET": Known("EBELN EBELP ETENR", _order_items(), "EBELN", "BEDAT", created="BEDAT"),
    "EKKN": Known("EBELN EBELP ZEKKN", _order_items("AEDAT"), "EBELN", created="AEDAT"),
    "EKES": Known("EBELN EBELP ETENS", (), "EBELN", created="ERDAT", undated="ERDAT is its creation date"),
    "EKBE": Known("EBELN EBELP ZEKKN VGABE GJAHR BELNR BUZEI", (_ORDER_HISTORY,), "EBELN", "BUDAT", created="CPUDT"),
    "EBAN": Known("BANFN BNFPO", (_logged("BANF", "BANFN", "ERDAT"),), created="ERDAT", undated="ERDAT misses changes"),
    "EINA": Known("INFNR", is_master_data=True, undated="it is small, and ERDAT is its creation date"),
    "EINE": Known(
        "INFNR EKORG ESOKZ WERKS", is_master_data=True, undated="it is small, and ERDAT is its creation date"
    ),
    "ESSR": Known("LBLNI", (Delta("ERDAT|AEDAT", "those are its dates of creation and of change"),), created="ERDAT"),
    "ESLL": Known("PACKNO INTROW", (), "PACKNO", undated="it has no change date, and postings change its totals"),
    "MKPF": Known("MBLNR MJAHR", (_entered("the document"),), partition="BUDAT", created="CPUDT"),
    "MSEG": Known(
        "MBLNR MJAHR ZEILE",
        (
            Delta("CPUDT_MKPF+CPUTM_MKPF", "that is when the document was entered", if_filled=True),
            Delta("CPUDT+CPUTM", "only the header dependably says when it was entered", "MKPF", on="MBLNR MJAHR"),
            Delta("CPUDT_MKPF+CPUTM_MKPF", "MKPF cannot be read. Rows that lack that date are read on every run"),
        ),
        "MBLNR MJAHR",
        "BUDAT_MKPF",
        created="CPUDT_MKPF",
    ),
    "MATDOC": Known("KEY1 KEY2 KEY3 KEY4 KEY5 KEY6", (_entered("the document"),), partition="BUDAT", created="CPUDT"),
    "RBKP": Known(
        "BELNR GJAHR",
        (_logged("INCOMINGINVOICE", "BELNR GJAHR", "CPUDT"),),
        partition="BUDAT",
        created="CPUDT",
        undated="its status changes after CPUDT",
    ),
    "RSEG": Known(
        "BELNR GJAHR BUZEI",
        (Delta("CPUDT+CPUTM", "only the header says when an invoice was entered", "RBKP", on="BELNR GJAHR"),),
        "BELNR GJAHR",
    ),
    "BKPF": Known(
        "BUKRS BELNR GJAHR",
        (Delta(_POSTING_DATES, "those are its dates of entry and of change"),),
        partition="BUDAT",
        created="CPUDT",
    ),
    "BSEG": Known(
        "BUKRS BELNR GJAHR BUZEI",
        (
            Delta(
                _POSTING_DATES,
                "only the header has dates of entry and of change. Clearing sets none, so only comparing finds it",
                "BKPF",
                on="BUKRS BELNR GJAHR",
            ),
        ),
        "BUKRS BELNR GJAHR",
        "H_BUDAT",
        created="H_BUDAT",
    ),
    "LFA1": Known("LIFNR", _VENDOR, is_master_data=True, undated="ERDAT is its creation date"),
    "LFB1": Known("LIFNR BUKRS", _VENDOR, is_master_data=True, undated="ERDAT is its creation date"),
    "LFM1": Known("LIFNR EKORG", _VENDOR, is_master_data=True, undated="ERDAT is its creation date"),
    "MARA": Known(
        "MATNR", (Delta("ERSDA|LAEDA", "those are its dates of creation and of change"),), is_master_data=True
    ),
    "MARC": Known("MATNR WERKS", is_master_data=True, undated=_STOCK),
    "MARD": Known("MATNR WERKS LGORT", is_master_data=True, undated=_STOCK),
}
_DATES = """ABDAT AEDAT AGDAT ANGDT AUGCP AUGDT BADAT BEDAT BLDAT BNDDT BUDAT BUDAT_MKPF BWBDT CPUDT CPUDT_MKPF
    CREATIONDATE DABRBZ DABRZ DATAB EINDT ERDAT ERSDA FDTAG GBDAT GWLDT HSDAT H_BUDAT IHRAN KDATB KDATE LAEDA LFDAT
    LIQDT MMSTD MSTDE MSTDV PRDAT SDATE SLFDT UPDAT UPDDT VALUT VFDAT ZFBDT /BEV2/ED_AEDAT"""
_TIMES = "BEGTIME CPUTM CPUTM_MKPF CREATIONTIME ENDTIME EZEIT UPTIM UZEIT /BEV2/ED_AETIM"
USUAL_TYPES = {
    **dict.fromkeys(_DATES.split(), types.DATS),
    **dict.fromkeys(_TIMES.split(), types.TIMS),
    "LASTCHANGEDATETIME": types.DEC15,
}
"""The main date and time fields of those tables, for a replica without a dictionary."""
# A table, a delta column, and why a load that relies on it alone misses changes.
_WEAK_DELTAS = {
    **dict.fromkeys((("EKKO", "AEDAT"), ("EKKN", "AEDAT")), "is the order's creation date, not its last change"),
    **{(name, "ERDAT"): "is the creation date" for name in ("LFA1", "LFB1", "LFM1", "EKES", "EINA", "EINE")},
    ("LFA1", "UPDAT"): "is the date on which a change was confirmed, and most changes need no confirmation",
}


def sap_name(table: str) -> str:
    """Returns the bare name in upper case: `MSEG` for `SAPABAP1.MSEG` or `"mseg"`."""
    return table.rpartition(".")[2].strip('"` ').upper()


def is_known(table: str) -> bool:
    return sap_name(table) in TABLES


def known(table: Table) -> Known | None:
    """Returns the table's entry in `TABLES`, or None. A table that has SAP's name but not its key has no entry."""
    found = TABLES.get(sap_name(table.name))
    return found if found and all(map(table.find, found.key.split())) else None


def named_client(table: Table, anywhere: bool = False) -> Column | None:
    """Finds the client column by its name.

    Names other than MANDT count only in the first column, unless `anywhere` is set.
    """
    others = (c for c in table.columns[: None if anywhere else 1] if c.name.upper() in _OTHER_CLIENT_NAMES)
    return table.find(CLIENT) or next(others, None)


def document_columns(table: Table) -> tuple[str, ...]:
    """For a table of items, the columns that name their document, beginning with the client."""
    found = known(table)
    names = (CLIENT, *found.document.split()) if found and found.document else ()
    return tuple(column.name for column in map(table.find, names) if column)


def delta_notes(table: Table, job: Job) -> tuple[str, ...]:
    """Warnings about delta columns that do not mean what their names suggest."""
    name = sap_name(table.name)
    used = [] if job.delta_via else sorted({column.upper() for term in job.delta_columns for column in term})
    notes = [
        f"{name}-{column} {_WEAK_DELTAS[name, column]}, so a changed row is found only when the table is compared. "
        + _better_delta_advice(table)
        for column in used
        if (name, column) in _WEAK_DELTAS
    ]
    if name == "MARA" and used in (["ERSDA"], ["LAEDA"]):
        notes.append("MARA-ERSDA is the creation date, and LAEDA is empty until the first change. Use ERSDA|LAEDA.")
    if name == "ESLL" and used:
        notes.append("ESLL has no field that dependably shows a change. Load the table in full.")
    return tuple(notes)


def _better_delta_advice(table: Table) -> str:
    if table.find("LASTCHANGEDATETIME"):
        return "Use LASTCHANGEDATETIME."
    logged = [delta.via for delta in TABLES[sap_name(table.name)].deltas if delta.change_class]
    return f"Set delta_via to {logged[0]}." if logged else "Load the table in full."
