---
# The condition of a meta task is evaluated in the playbook's main process. This one is always false.
- name: Report lost hosts to the coordinator
  ansible.builtin.meta: flush_handlers
  when: lookup('graceful.k8s.play_strategy', 'monitor_hosts')

- name: Maintain this host's node
  ansible.builtin.import_tasks: batch.yml
