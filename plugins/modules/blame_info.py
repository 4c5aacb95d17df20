#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: blame_info
short_description: Show who set each field of Kubernetes objects
description:
  - C(git blame) for Kubernetes objects, read from their C(metadata.managedFields).
  - Reads objects of any kind from a cluster, or from a saved file with no cluster at all.
  - The values of a Secret are always masked, including their copy in C(last-applied-configuration).
    Other objects are shown in full, literal environment variables included.
author: The graceful.k8s maintainers
extends_documentation_fragment: graceful.k8s.connection
options:
  kind:
    description:
      - The kind, its plural or its short name, in any case, such as V(Deployment), V(pdb) or V(widgets.example.com).
      - Either this or O(src) is required.
    type: str
  api_version:
    description: The API version to read the objects as. Defaults to the one that the cluster prefers.
    type: str
  namespace:
    description: The namespace. Defaults to all namespaces. Ignored for cluster-scoped kinds.
    type: str
  name:
    description:
      - The object's name. The task fails if there is no such object.
      - If neither this nor O(label_selectors) is set, every object of the kind is read.
    type: str
  label_selectors:
    description: Label selectors that the objects must all match, such as V(app=web).
    type: list
    elements: str
  src:
    description:
      - A YAML or JSON file with one object, a List or several documents,
        as saved by C(kubectl get -o yaml --show-managed-fields).
      - It may be up to 64 MiB, and nested up to 100 levels deep.
      - Cannot be combined with the options that choose objects from a cluster.
    type: path
  times:
    description: The format of the times in the left column of RV(objects[].text).
    type: str
    choices: [relative, absolute, "off"]
    default: relative
  dest:
    description:
      - A file to write, readable by its owner only. It is not written in check mode.
      - If the name ends in C(.json), the file contains RV(count) and RV(objects).
        Otherwise it contains RV(objects[].text) of every object.
    type: path
notes:
  - Kubernetes records one time for each manager, not for each field. A field was set at or before the time shown.
seealso:
  - module: graceful.k8s.api_field_info
"""

EXAMPLES = r"""
- name: Find out who set what in a Deployment
  graceful.k8s.blame_info:
    kind: deploy
    namespace: shop
    name: web
  register: blame

- name: Show it
  ansible.builtin.debug:
    msg: "{{ blame.objects[0].text.splitlines() }}"

- name: Show the owners of the replica count
  ansible.builtin.debug:
    msg: "{{ (blame.objects[0].fields | selectattr('path', '==', '.spec.replicas') | first).owners }}"

- name: Write the blame of a team's PDBs to a file
  graceful.k8s.blame_info:
    kind: PodDisruptionBudget
    label_selectors: [team=checkout]
    times: absolute
    dest: "{{ playbook_dir }}/pdbs.txt"

- name: Blame a file from a ticket, with no cluster
  graceful.k8s.blame_info:
    src: "{{ playbook_dir }}/web.yaml"
"""

RETURN = r"""
count:
  description: The number of objects.
  returned: success
  type: int
  sample: 1
truncated:
  description: Whether RV(objects) is omitted because the result exceeds 500,000 characters. If so, read RV(dest).
  returned: success
  type: bool
dest:
  description: The path in O(dest). Without O(dest), the temporary JSON file that contains a truncated result in full.
  returned: when O(dest) is set or RV(truncated) is true
  type: str
objects:
  description: The objects, in the order of the cluster or the file.
  returned: unless RV(truncated) is true
  type: list
  elements: dict
  contains:
    api_version:
      description: The object's API version.
      type: str
    kind:
      description: The object's kind.
      type: str
    namespace:
      description: The object's namespace, or empty.
      type: str
    name:
      description: The object's name.
      type: str
    notes:
      description: Why owners may be missing, such as a manager that wrote through another API version.
      type: list
      elements: str
    text:
      description: The object as YAML, with the owners of each line in a column on the left.
      type: str
      sample: "helm (Update 18 hours ago)    replicas: 2"
    fields:
      description: Every scalar value, and every atomic list or map (one that is owned as a whole).
      type: list
      elements: dict
      contains:
        path:
          description: The field's path, in the format that the API server uses in an apply conflict.
          type: str
          sample: .spec.template.spec.containers[name="web"].image
        value:
          description: The field's value.
          type: raw
        ownership:
          description:
            - V(exact) if the owners manage this field directly.
            - V(atomic) if the field is inside a list or map that the owners manage as a whole.
            - V(unowned) if no field manager owns it.
          type: str
        owners:
          description: Every field manager that owns the field.
          type: list
          elements: dict
          contains:
            manager:
              description: The field manager's name, which the client chooses.
              type: str
              sample: helm
            operation:
              description: V(Apply) or V(Update).
              type: str
            subresource:
              description: The subresource that the manager wrote to, such as V(status) or V(scale), or empty.
              type: str
            time:
              description: When the manager last changed any of its fields, or null if that is not recorded.
              type: str
              sample: "2026-03-02T10:00:00Z"
"""

from ..module_utils._modules.blame_info import MODULE
from ..module_utils._modules.module import run_as_module


def main() -> None:
    run_as_module(MODULE)


if __name__ == "__main__":
    main()
