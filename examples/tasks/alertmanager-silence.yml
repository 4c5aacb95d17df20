---
# before_drain_tasks: silences the node's alerts. The silence expires, so a node that stays down still raises alerts.
# Set alertmanager_url, and optionally alertmanager_node_label (node) and alertmanager_silence_minutes (60).
- name: Silence the node's alerts
  delegate_to: localhost
  become: false
  vars:
    alertmanager_now: "{{ now().timestamp() | int }}"
    alertmanager_end: "{{ alertmanager_now | int + alertmanager_silence_minutes | default(60) | int * 60 }}"
  ansible.builtin.uri:
    url: "{{ alertmanager_url }}/api/v2/silences"
    method: POST
    body_format: json
    body:
      matchers:
        - name: "{{ alertmanager_node_label | default('node') }}"
          value: "{{ node_maintenance_node }}"
          isRegex: false
      startsAt: "{{ '%Y-%m-%dT%H:%M:%SZ' | strftime(alertmanager_now | int, utc=true) }}"
      endsAt: "{{ '%Y-%m-%dT%H:%M:%SZ' | strftime(alertmanager_end | int, utc=true) }}"
      createdBy: graceful.k8s
      comment: "Maintenance of {{ node_maintenance_node }}"
