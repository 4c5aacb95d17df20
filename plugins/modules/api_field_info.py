#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: api_field_info
short_description: Check whether the cluster's API schema has a field
description:
  - Looks up a field in the cluster's OpenAPI v3 schemas, under every API version that serves the kind.
  - A missing field returns RV(known=false). The task fails only if the kind is unknown or its schema cannot be read.
author: The graceful.k8s maintainers
extends_documentation_fragment: graceful.k8s.connection
options:
  kind:
    description: The kind, its plural or its short name, in any case, such as V(Pod), V(hpa) or V(widgets.example.com).
    type: str
    required: true
  field:
    description:
      - The field's path, such as V(spec.containers.image).
      - A leading dot and list subscripts are ignored, so a path from M(graceful.k8s.blame_info) works too.
    type: str
    required: true
  api_version:
    description: Check only this API version.
    type: str
notes:
  - A schema also lists the fields of features whose feature gate is disabled. The API server drops them on write.
    The field's description usually names the feature gate.
seealso:
  - module: graceful.k8s.blame_info
"""

EXAMPLES = r"""
- name: Check whether HPAs in this cluster support a stabilization window
  graceful.k8s.api_field_info:
    kind: HorizontalPodAutoscaler
    field: spec.behavior.scaleDown.stabilizationWindowSeconds
  register: window

- name: Fail if they do not
  ansible.builtin.assert:
    that: window.known
    fail_msg: "{{ window.msg }}"
"""

RETURN = r"""
known:
  description: Whether any API version has the field.
  returned: success
  type: bool
kind:
  description: The kind's canonical name.
  returned: success
  type: str
  sample: HorizontalPodAutoscaler
field:
  description: The path that was looked up.
  returned: success
  type: str
api_versions:
  description: The API versions that have the field, the preferred one first.
  returned: success
  type: list
  elements: str
  sample: [autoscaling/v2]
type:
  description: The field's type in the first of RV(api_versions), or null.
  returned: success
  type: str
  sample: integer
description:
  description: The field's description in the first of RV(api_versions), or null.
  returned: success
  type: str
nearest:
  description: If the field is unknown, the existing paths most similar to its first unknown segment.
  returned: success
  type: list
  elements: str
msg:
  description: The result as a sentence.
  returned: always
  type: str
versions:
  description: The result for each API version.
  returned: success
  type: list
  elements: dict
  contains:
    api_version:
      description: The API version.
      type: str
    known:
      description: Whether it has the field, or null if its schema cannot be read.
      type: bool
    type:
      description: The field's type, such as V(string), V(integer or string) or V(array of object), or null.
      type: str
    description:
      description: The field's description, or null.
      type: str
    required:
      description: Whether the field is required in its parent.
      returned: when the field is known
      type: bool
    choices:
      description: The allowed values, where the schema lists them.
      returned: when the field is known
      type: list
      elements: raw
    fields:
      description: The names of the fields inside it.
      returned: when the field is known
      type: list
      elements: str
    free_form:
      description: Whether the cluster stores any field under that parent without validation.
      returned: when the field is unknown
      type: bool
    nearest:
      description: The existing paths most similar to the first unknown segment.
      type: list
      elements: str
    msg:
      description: The result as a sentence.
      type: str
"""

from ..module_utils._modules.api_field_info import MODULE
from ..module_utils._modules.module import run_as_module


def main() -> None:
    run_as_module(MODULE)


if __name__ == "__main__":
    main()
