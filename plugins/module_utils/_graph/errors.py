"""Errors from rendering a graph."""

from __future__ import annotations

from .._errors import MaintenanceError


class RenderError(MaintenanceError):
    """The graph cannot be rendered as an image. It can still be written as DOT, JSON or a tree."""


class GraphTooLargeError(RenderError):
    """The graph exceeds the size limit of the SVG or Mermaid format."""
