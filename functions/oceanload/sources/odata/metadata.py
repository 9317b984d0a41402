"""Reads `$metadata`: the entity sets, with their types, keys and abilities."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from oceanload.model import types
from oceanload.model.tables import Column
from oceanload.model.types import DataType
from oceanload.runtime.frozen import frozen
from oceanload.sources.replies import Unreadable, local_name

MAX_BASE_TYPES = 50
ACTIVE = "IsActiveEntity"
CHANGE_MODE, COUNTER = "change-mode", "entity-counter"
_MESSAGES = "SAP__Messages"
"""This property holds messages for a user interface. It is not data, and a service may omit it."""
_SAP = "{http://www.sap.com/Protocols/SAPData}"
_TYPES = {
    **dict.fromkeys(("Byte", "SByte", "Int16", "Int32", "Int64"), types.INTEGER),
    **dict.fromkeys(("Single", "Double"), types.FLOAT),
    **dict.fromkeys(("Time", "TimeOfDay"), types.TIME),
    "Boolean": types.BOOLEAN,
    "Date": types.DATE,
    "DateTime": types.DATETIME,
    "DateTimeOffset": types.TIMESTAMP,
    "Binary": types.BYTES,
}
_ORDERED = {*_TYPES, "String", "Decimal", "Guid"} - {"Single", "Double", "Boolean", "Binary"}


@frozen
class Property:
    column: Column
    edm: str
    """A primitive type without `Edm.`; for any other type, its qualified name."""
    filterable: bool
    sortable: bool
    digits: bool = False
    """True for text of digits only, such as SAP's NUMC, which is sent without its leading zeros."""
    required: bool = False
    """True if the service requires a filter on this property."""
    role: str = ""
    """The role is `measure`, or `change-mode` or `entity-counter` for ODP's two control fields."""

    @property
    def is_number(self) -> bool:
        return self.edm == "Decimal" or self.column.type.kind == "integer"


@frozen
class EntitySet:
    name: str
    properties: dict[str, Property]
    key: tuple[str, ...]
    has_top: bool
    has_skip: bool
    countable: bool
    addressable: bool
    requires_filter: bool
    aggregates: bool
    """The service adds up the measures over the properties that are not selected."""
    active_only: bool = False
    """Drafts are left out, so the key's `IsActiveEntity` is always true."""

    @property
    def paging_key(self) -> tuple[str, ...]:
        return tuple(name for name in self.key if not (self.active_only and name == ACTIVE))

    @property
    def sorts_by_key(self) -> bool:
        return bool(self.key) and all(self.properties[name].sortable for name in self.paging_key)

    @property
    def seeks_by_key(self) -> bool:
        parts = [self.properties[name] for name in self.paging_key]
        return self.sorts_by_key and self.has_top and all(part.filterable and part.edm in _ORDERED for part in parts)

    def with_role(self, *roles: str) -> list[str]:
        return [name for name, found in self.properties.items() if found.role in roles]


class Metadata:
    def __init__(self, root: Element, sender: str) -> None:
        if local_name(root.tag) != "Edmx":
            raise Unreadable(f"{sender} is not OData metadata.", "Put the service's root in the connection's url.")
        self._sender = sender
        self.v4 = root.get("Version", "").startswith("4")
        schemas = root.findall("{*}DataServices/{*}Schema")
        self._aliases = {schema.get("Alias"): schema.get("Namespace") for schema in schemas}
        self._types = {f"{s.get('Namespace')}.{child.get('Name')}": child for s in schemas for child in s}
        self._sets = {
            found.get("Name", ""): (f"{schema.get('Namespace')}.{container.get('Name')}", found)
            for schema in schemas
            for container in schema.iterfind("{*}EntityContainer")
            for found in container.iterfind("{*}EntitySet")
        }
        self._annotations: dict[str, list[Element]] = {}
        for group in root.iterfind("{*}DataServices/{*}Schema/{*}Annotations"):
            owner, _, member = group.get("Target", "").partition("/")
            self._annotations.setdefault(f"{self._qualified(owner)}/{member}", []).extend(group)

    @property
    def names(self) -> list[str]:
        return sorted(self._sets)

    def entity_set(self, name: str) -> EntitySet:
        container, element = self._sets[name]
        terms = self._terms(element, f"{container}/{name}")
        properties: dict[str, Property] = {}
        key: list[str] = []
        lineage = list(self._lineage(element.get("EntityType", "")))
        for owner, kind in reversed(lineage):
            key += (reference.get("Name", "") for reference in kind.iterfind("{*}Key/{*}PropertyRef"))
            for found in kind.iterfind("{*}Property"):
                if found.get("Type") != "Edm.Stream" and found.get("Name") != _MESSAGES:
                    properties[found.get("Name", "")] = self._property(found, owner, terms)

        def able(*flags: str | None) -> bool:
            # Each request to an ODP set starts a new extraction, so only the links of the first can page it.
            return "false" not in flags and all(found.role != CHANGE_MODE for found in properties.values())

        sap = {attribute.removeprefix(_SAP): text for attribute, text in element.attrib.items()}
        required = _member(terms.get("FilterRestrictions"), "RequiresFilter")
        return EntitySet(
            name,
            properties,
            tuple(key) if set(key) <= set(properties) else (),
            has_top=able(sap.get("pageable"), sap.get("topable"), _flag(terms.get("TopSupported"))),
            has_skip=able(sap.get("pageable"), _flag(terms.get("SkipSupported"))),
            countable=able(sap.get("countable"), _member(terms.get("CountRestrictions"), "Countable")),
            addressable="false" not in (sap.get("addressable"), _member(terms.get("ReadRestrictions"), "Readable")),
            requires_filter="true" in (sap.get("requires-filter"), required),
            aggregates=any(kind.get(f"{_SAP}semantics") == "aggregate" for _, kind in lineage),
        )

    def _lineage(self, name: str | None) -> Iterator[tuple[str, Element]]:
        for _ in range(MAX_BASE_TYPES):
            if name is None:
                return
            if (kind := self._types.get(self._qualified(name))) is None:
                break
            yield self._qualified(name), kind
            name = kind.get("BaseType")
        raise Unreadable(f"{self._sender} does not define the type {name} itself.", "Choose another entity set.")

    def _property(self, element: Element, owner: str, set_terms: dict[str, Element]) -> Property:
        name, declared = element.get("Name", ""), element.get("Type", "")
        definition = self._types.get(self._qualified(declared))
        facets = element.attrib
        if definition is not None and local_name(definition.tag) == "TypeDefinition":
            facets, declared = definition.attrib | facets, definition.get("UnderlyingType", "")
        terms = self._terms(element, f"{owner}/{name}")
        label, semantics = terms.get("Label"), element.get(f"{_SAP}semantics", "")
        description = element.get(f"{_SAP}quickinfo") or element.get(f"{_SAP}label") or ""
        if label is not None:
            description = label.get("String") or label.findtext("{*}String", "")
        edm = declared.removeprefix("Edm.")
        column = Column(name, self._type(edm, facets), facets.get("Nullable") != "false", description, declared)
        return Property(
            column,
            edm,
            element.get(f"{_SAP}filterable") != "false"
            and _allows(set_terms.get("FilterRestrictions"), "Filterable", name),
            element.get(f"{_SAP}sortable") != "false" and _allows(set_terms.get("SortRestrictions"), "Sortable", name),
            digits=element.get(f"{_SAP}display-format") == "NonNegative"
            or ("IsDigitSequence" in terms and _flag(terms["IsDigitSequence"]) != "false"),
            required=element.get(f"{_SAP}required-in-filter") == "true"
            or name in _listed(set_terms.get("FilterRestrictions"), "RequiredProperties"),
            role=semantics if semantics in (CHANGE_MODE, COUNTER) else element.get(f"{_SAP}aggregation-role", ""),
        )

    def _type(self, edm: str, facets: dict[str, str]) -> DataType:
        precision, scale, length = (facets.get(name, "") for name in ("Precision", "Scale", "MaxLength"))
        if edm == "Decimal":
            # A scale that is `variable` or `floating`, or in version 2 not given, leaves the type to the data.
            scale = scale or ("0" if self.v4 else "")
            fixed = precision.isdecimal() and scale.isdecimal()
            return types.decimal_or_text(int(precision), int(scale)) if fixed else types.UNSIZED
        if edm == "DateTime" and facets.get(f"{_SAP}display-format") == "Date":
            return types.DATE
        return _TYPES.get(edm) or DataType("text", length=int(length) if length.isdecimal() else None)

    def _terms(self, element: Element, target: str) -> dict[str, Element]:
        """Annotations, by the last part of their term's name, since a service picks its own aliases."""
        found = [*self._annotations.get(target, ()), *element.iterfind("{*}Annotation")]
        return {term.get("Term", "").rpartition(".")[2]: term for term in found if not term.get("Qualifier")}

    def _qualified(self, name: str) -> str:
        space, _, simple = name.rpartition(".")
        return f"{self._aliases.get(space, space)}.{simple}"


def _flag(element: Element | None) -> str | None:
    return None if element is None else element.get("Bool") or element.findtext("{*}Bool")


def _member(term: Element | None, name: str) -> str | None:
    """A flag in an annotation's record."""
    return None if term is None else _flag(term.find(f"{{*}}Record/{{*}}PropertyValue[@Property='{name}']"))


def _listed(term: Element | None, name: str) -> list[str | None]:
    """A list of properties in an annotation's record."""
    path = f"{{*}}Record/{{*}}PropertyValue[@Property='{name}']/{{*}}Collection/*"
    return [] if term is None else [found.text for found in term.iterfind(path)]


def _allows(restrictions: Element | None, ability: str, name: str) -> bool:
    return _member(restrictions, ability) != "false" and name not in _listed(restrictions, f"Non{ability}Properties")
