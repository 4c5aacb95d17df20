#!/usr/bin/python
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: graph_info
short_description: Show the ownership graph of a cluster and the objects that a drain affects
description:
  - Builds the garbage collector's ownership graph through the API, custom resources included,
    and adds each pod's node, Services, PDBs, HPA, PersistentVolumeClaims and PersistentVolumes.
  - The scope is the whole cluster, a O(namespace), a O(node), or one object with its owners and dependents.
  - Most kinds are listed as metadata only, and annotations are discarded as they arrive.
    A Secret appears by name and never with its data.
  - A kind that is forbidden, or whose API is unavailable, does not fail the task. It is listed in RV(gaps).
author: The graceful.k8s maintainers
extends_documentation_fragment: graceful.k8s.connection
options:
  namespace:
    description:
      - Limits the graph to the objects in this namespace and the nodes, volumes and owners that they refer to.
      - With O(node), only the pods in this namespace are included.
      - With O(uid) or O(name), this is the namespace of that object.
    type: str
  node:
    description: Limits the graph to the pods on this node, their owners and their related objects.
    type: str
  uid:
    description:
      - Limits the graph to the objects connected by ownership to the object with this UID.
        It may be the UID of an owner that no longer exists.
      - Without O(namespace), the module reads the whole cluster to find the object.
    type: str
  kind:
    description:
      - Selects an object together with O(name), as an alternative to O(uid).
      - The kind, its plural or its short name, in any case.
    type: str
  api_version:
    description: The API version of O(kind). Set it if several API groups have a kind of that name.
    type: str
  name:
    description: The name of the object of O(kind).
    type: str
  relations:
    description:
      - The edges to include. See RV(edges[].relation).
      - With V(owned_by) alone, the edges are those of the garbage collector, and only metadata is read.
    type: list
    elements: str
    choices: [owned_by, runs_on, served_by, protected_by, scaled_by, mounts, bound_to]
    default: [owned_by, runs_on, served_by, protected_by, scaled_by, mounts, bound_to]
  exclude_kinds:
    description: Kinds not to read, such as V(secrets). They are not listed in RV(gaps). Events are never read.
    type: list
    elements: str
    default: []
  format:
    description:
      - The format of the file O(dest). Without O(dest), the formatted graph is returned as RV(content).
      - Defaults to the suffix of O(dest), which is C(.dot) or C(.gv), C(.mmd) or C(.mermaid), C(.json), C(.svg),
        or C(.txt) for the tree.
      - V(svg) needs the Python package C(pygraphviz), and is refused above 1,000 objects or 2,000 edges.
      - V(mermaid) is refused above Mermaid's own limits of 500 edges and 50,000 characters.
    type: str
    choices: [dot, mermaid, json, svg, tree]
  dest:
    description: A file to write, readable by its owner only. It is not written in check mode.
    type: path
seealso:
  - module: graceful.k8s.blame_info
"""

EXAMPLES = r"""
- name: Find the objects that a drain of a node affects
  graceful.k8s.graph_info:
    node: node-1
  register: graph

- name: Show it as a tree
  ansible.builtin.debug:
    msg: "{{ graph.tree.splitlines() }}"

- name: Draw a Deployment with all that it owns
  graceful.k8s.graph_info:
    kind: deploy
    namespace: shop
    name: web
    dest: "{{ playbook_dir }}/web.svg"

- name: Save the garbage collector's graph of the whole cluster, without reading Secrets
  graceful.k8s.graph_info:
    relations: [owned_by]
    exclude_kinds: [secrets]
    dest: "{{ playbook_dir }}/cluster.dot"

- name: Read a namespace
  graceful.k8s.graph_info:
    namespace: shop
  register: shop

- name: List the objects that are referred to but do not exist
  ansible.builtin.debug:
    msg: "{{ shop.vertices | selectattr('missing') }}"
"""

RETURN = r"""
vertex_count:
  description: The number of vertices.
  returned: success
  type: int
  sample: 6
edge_count:
  description: The number of edges.
  returned: success
  type: int
  sample: 5
gaps:
  description: The kinds and API versions that could not be read. The graph is complete if this is empty.
  returned: success
  type: list
  elements: dict
  contains:
    api_version:
      description: The API version.
      type: str
    kind:
      description: The kind, or empty if the whole API version is unavailable.
      type: str
      sample: Secret
    namespace:
      description: The namespace that was listed, or empty for all namespaces.
      type: str
    reason:
      description: The error from the API server.
      type: str
truncated:
  description:
    - Whether RV(vertices), RV(edges), RV(tree) and RV(content) are omitted because the result exceeds
      500,000 characters. If so, read RV(dest).
  returned: success
  type: bool
dest:
  description: The path in O(dest). Without O(dest), the temporary JSON file that contains a truncated result in full.
  returned: when O(dest) is set or RV(truncated) is true
  type: str
vertices:
  description: The objects, sorted by namespace, kind and name.
  returned: unless RV(truncated) is true
  type: list
  elements: dict
  contains:
    uid:
      description: The object's UID. An absent node, claim or volume has C(Kind/namespace/name) instead.
      type: str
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
    missing:
      description: Whether it is referred to but does not exist. V(null) if its kind could not be read.
      type: bool
    deleting:
      description: Whether it is being deleted.
      type: bool
edges:
  description: The relations between the objects.
  returned: unless RV(truncated) is true
  type: list
  elements: dict
  contains:
    source:
      description: The UID of the dependent, pod, workload or claim.
      type: str
    target:
      description: The UID of the owner or other related object.
      type: str
    relation:
      description:
        - V(owned_by) from a dependent to its owner.
        - V(runs_on), V(served_by), V(protected_by) and V(mounts) from a pod to its node, Service,
          PodDisruptionBudget and PersistentVolumeClaim.
        - V(scaled_by) from a workload to its HorizontalPodAutoscaler.
        - V(bound_to) from a claim to its PersistentVolume.
      type: str
tree:
  description: The graph as indented text, with dependents below their owners.
  returned: unless RV(truncated) is true
  type: str
  sample: |
    Deployment shop/web  HPA web
    └─ ReplicaSet web-5d8f7c
       └─ Pod web-5d8f7c-x2k9p  on node-1, PDB web, Service web
content:
  description: The graph in O(format).
  returned: when O(format) is not V(json), O(dest) is not set and RV(truncated) is false
  type: str
"""

from ..module_utils._modules.graph_info import MODULE
from ..module_utils._modules.module import run_as_module


def main() -> None:
    run_as_module(MODULE)


if __name__ == "__main__":
    main()
