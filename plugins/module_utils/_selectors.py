"""Parses, formats, matches and indexes label selectors."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from ._errors import MaintenanceError
from ._objects import Obj, get_labels, get_namespace, get_nested

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

_KEY = r"(?:[a-z0-9.-]+/)?[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"
_TERM = re.compile(
    rf"""\s*(?: !\s*(?P<absent>{_KEY})
             | (?P<key>{_KEY}) (?: \s*(?P<sign>==|!=|=|<|>)\s*(?P<value>[\w.-]*)
                                 | \s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\) )?
         )\s*(?:,(?=\s*\S)|$)""",
    re.VERBOSE | re.ASCII,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", "<": "Lt", ">": "Gt"}
_MAX_SELECTOR_LENGTH = 10_000


def parse_selector(option: str, text: str) -> Obj:
    """Parse `text`, in the syntax of kubectl's --selector, into a LabelSelector."""
    terms: list[Obj] = []
    position = 0
    while position < len(text):
        match = _TERM.match(text, position) if len(text) <= _MAX_SELECTOR_LENGTH else None
        if match is None:
            raise MaintenanceError(
                f"{option}: {text[:200]!r} is not a label selector. Write it like app=web,tier in (a,b)."
            )
        position = match.end()
        operator = "DoesNotExist" if match["absent"] else _OPERATORS.get(match["sign"] or match["word"], "Exists")
        values = [value.strip() for value in (match["value"] or match["values"] or "").split(",")]
        terms.append({"key": match["absent"] or match["key"], "operator": operator, "values": values})
    allowed_values: dict[str, set[str]] = {}
    for term in (term for term in terms if term["operator"] == "In"):
        allowed_values[term["key"]] = allowed_values.get(term["key"], set(term["values"])) & set(term["values"])
        if not allowed_values[term["key"]]:
            raise MaintenanceError(
                f"{option}: no pod can match {text!r}, because a comma means 'and'. Write {term['key']} in (a,b)."
            )
    return {"matchExpressions": terms}


def get_selector(obj: Obj) -> Obj | None:
    """Return the pod LabelSelector of `obj`. None matches no pods and {} matches all."""
    selector: Obj | None = get_nested(obj, "spec", "podSelector" if obj["kind"] == "NetworkPolicy" else "selector")
    if obj["kind"] in ("Service", "ReplicationController"):
        return {"matchLabels": selector} if selector else None
    return selector


def list_requirements(selector: Obj) -> list[Obj]:
    labels = selector.get("matchLabels") or {}
    label_requirements = [{"key": key, "operator": "In", "values": [value]} for key, value in labels.items()]
    return label_requirements + (selector.get("matchExpressions") or [])


def matches_requirement(requirement: Obj, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement["key"])
    operator: str = requirement["operator"]
    values = requirement.get("values") or []
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        difference = int(value or "") - int(values[0])
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else difference < 0


def matches_selector(selector: Obj | None, labels: Mapping[str, str]) -> bool:
    if selector is None or not (selector.get("matchLabels") or {}).items() <= labels.items():
        return False
    return all(matches_requirement(requirement, labels) for requirement in selector.get("matchExpressions") or ())


def format_selector(selector: Obj) -> str:
    """Format `selector` as the API's labelSelector query parameter."""
    templates = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    return ",".join(
        templates[term["operator"]].format(term["key"], ",".join(term.get("values") or []))
        for term in list_requirements(selector)
    )


class SelectorIndex:
    """An index by label of Services, PDBs or other objects with a pod selector."""

    def __init__(self, objects: Iterable[Obj]) -> None:
        self._by_label: dict[tuple[str, ...], list[Obj]] = defaultdict(list)
        self._cache: dict[tuple[object, ...], list[Obj]] = {}
        terms_by_object = [
            (obj, [term for term in list_requirements(selector) if term["operator"] == "In"])
            for obj in objects
            if (selector := get_selector(obj)) is not None
        ]
        term_counts = Counter((term["key"], *term["values"]) for _obj, terms in terms_by_object for term in terms)
        for obj, terms in terms_by_object:
            rarest_term = min(terms, key=lambda term: term_counts[(term["key"], *term["values"])], default=None)
            for label in {(rarest_term["key"], value) for value in rarest_term["values"]} if rarest_term else [()]:
                self._by_label[(get_namespace(obj), *label)].append(obj)

    def find_selecting(self, pod: Obj) -> list[Obj]:
        namespace, labels = get_namespace(pod), get_labels(pod)
        key = (namespace, *labels.items())  # The same for all of a workload's pods.
        if key not in self._cache:
            self._cache[key] = [
                obj
                for label in [(), *labels.items()]
                for obj in self._by_label.get((namespace, *label), ())
                if matches_selector(get_selector(obj), labels)
            ]
        return list(self._cache[key])
