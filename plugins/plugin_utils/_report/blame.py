"""Annotates the objects of a run with their field managers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...module_utils._blame.annotated_yaml import build_blame_lines
from ...module_utils._blame.masking import mask_object
from ...module_utils._graph.model import abbreviate_kind
from ...module_utils._objects import Obj, get_name, get_namespace
from ...module_utils._text import sanitize_line

if TYPE_CHECKING:
    from .record import RunRecord

ObjectKey = tuple[str, str, str]


@dataclass(frozen=True)
class Blame:
    """An object's YAML, annotated with the field manager of each line."""

    key: ObjectKey  # Its kind, namespace and name.
    lines: list[str]
    is_blocking: bool
    blocking_indexes: list[int]  # The indexes of the lines that block the drain.
    excerpt: list[str]  # Those lines with their parent keys.

    @property
    def title(self) -> str:
        kind, namespace, name = self.key
        return sanitize_line(f"{abbreviate_kind(kind)} {f'{namespace}/{name}'.removeprefix('/')}")


def get_blocking_object_key(blocker: Obj) -> ObjectKey | None:
    blocking_object = blocker["culprit"]
    return (blocking_object["kind"], blocking_object["namespace"], blocking_object["name"]) if blocking_object else None


def build_blames(run: RunRecord) -> list[Blame]:
    """Return a Blame for each object in `run.blamed`, with those that block the drain first."""
    paths: dict[ObjectKey | None, list[list[str]]] = defaultdict(list)
    for blocker in (blocker for row in run.plan if row["refuses"] for blocker in row["faults"]):
        paths[get_blocking_object_key(blocker)] += blocker["paths"]
    blames = []
    for key, obj in {(obj["kind"], get_namespace(obj), get_name(obj)): obj for obj in run.blamed}.items():
        annotated = build_blame_lines(mask_object(obj), paths.get(key, ()))
        blames.append(
            Blame(
                key,
                annotated.lines,
                key in paths,
                annotated.selected_indexes,
                [annotated.lines[i] for i in annotated.excerpt_indexes],
            )
        )
    return sorted(blames, key=lambda blame: (not blame.is_blocking, not blame.key[1], blame.key[1:]))


def format_blames(blames: list[Blame]) -> str:
    return "\n".join("\n".join([f"# {blame.title}", *blame.lines, ""]) for blame in blames)
