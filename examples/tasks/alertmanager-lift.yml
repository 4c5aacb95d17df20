---
# after_restore_tasks: expires only the silences that alertmanager-silence.yml created, in this or an earlier run.
- name: List the silences
  delegate_to: localhost
  become: false
  ansible.builtin.uri:
    url: "{{ alertmanager_url }}/api/v2/silences"
  register: alertmanager_silences
  until: alertmanager_silences is succeeded # An Alertmanager that is tied to this node may still be starting.
  retries: 60
  delay: 5

- name: Expire the node's silences
  delegate_to: localhost
  become: false
  ansible.builtin.uri:
    url: "{{ alertmanager_url }}/api/v2/silence/{{ item }}"
    method: DELETE
  loop: >-
    {{ alertmanager_silences.json
       | selectattr('createdBy', '==', 'graceful.k8s')
       | selectattr('comment', '==', 'Maintenance of ' ~ node_maintenance_node)
       | rejectattr('status.state', '==', 'expired')
       | map(attribute='id') | list }}
