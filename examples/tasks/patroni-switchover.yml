---
# A task file for `switchovers`: promotes the first candidate that streams from the leader and is not behind.
# Needs kubectl on the controller, and psql and a configured patronictl in the pod's default container.
# Optional: patroni_max_lag_bytes (1048576), patroni_retries (20, two seconds apart),
# patroni_psql ([psql, --username=postgres]) and patroni_ctl ([patronictl]).
- name: Switch over a Patroni leader
  vars:
    patroni_pod: ["--namespace={{ node_maintenance_leader.namespace }}", "{{ node_maintenance_leader.name }}"]
    patroni_exec: "{{ node_maintenance_kubectl + ['exec'] + patroni_pod + ['--'] }}"
    patroni_names: "{{ node_maintenance_candidates | map(attribute='name') | list }}"
    patroni_limit: "{{ patroni_max_lag_bytes | default(1048576) }}"
    patroni_streaming: "{{ patroni_replication.stdout | default('[]', true) | from_json | selectattr('name', 'in', patroni_names) | list }}"
    patroni_current: "{{ patroni_streaming | selectattr('lag_bytes', '<=', patroni_limit | int) | list }}"
  block:
    - name: Check that kubectl uses the cluster of this run
      ansible.builtin.command:
        argv: "{{ node_maintenance_kubectl + ['get', 'pod', '--output=jsonpath={.metadata.uid}'] + patroni_pod }}"
      register: patroni_uid
      changed_when: false
      failed_when: patroni_uid.stdout | default('') != node_maintenance_leader.uid

    # From PostgreSQL, because the lag that Patroni shows can be 10 s old. A replica has the name of its pod.
    - name: Wait for a candidate that is up to date
      vars:
        patroni_query: >-
          select coalesce(json_agg(replica), '[]') from (
          select application_name as name, sync_state in ('sync', 'quorum') as is_synchronous,
          pg_wal_lsn_diff(pg_current_wal_flush_lsn(), replay_lsn)::bigint as lag_bytes
          from pg_stat_replication where state = 'streaming' and replay_lsn is not null) replica
      ansible.builtin.command:
        argv: "{{ patroni_exec + patroni_psql | default(['psql', '--username=postgres']) + ['-XAtc', patroni_query] }}"
      register: patroni_replication
      until: patroni_replication.rc != 0 or patroni_current | length > 0
      retries: "{{ patroni_retries | default(20) }}"
      delay: 2
      changed_when: false
      ignore_errors: true # The next task names the cause.

    - name: Check the replication
      ansible.builtin.fail:
        msg: >-
          {% if patroni_replication.rc != 0 %}psql failed: {{ patroni_replication.stderr }}{% else -%}
          {% for name in patroni_names %}{% set replica = patroni_streaming | selectattr('name', '==', name) | list -%}
          {{ name }} is {{ (replica[0].lag_bytes ~ ' bytes behind') if replica else 'not replicating' }}; {% endfor -%}
          a candidate must stream from {{ node_maintenance_leader.name }} within patroni_max_lag_bytes={{ patroni_limit }}{% endif %}
      when: patroni_current | length == 0

    - name: Run patronictl switchover
      vars:
        # In synchronous mode, Patroni promotes only a synchronous replica.
        patroni_eligible: "{{ patroni_current | selectattr('is_synchronous') | list or patroni_current }}"
        patroni_candidate: "{{ patroni_names | select('in', patroni_eligible | map(attribute='name') | list) | first }}"
        patroni_arguments: [switchover, --force, "--leader={{ node_maintenance_leader.name }}", "--candidate={{ patroni_candidate }}"]
      ansible.builtin.command:
        argv: "{{ patroni_exec + patroni_ctl | default(['patronictl']) + patroni_arguments }}"
      register: patroni_switchover
      changed_when: true
      # patronictl exits with status 0 when Patroni refuses. After a 503, the switchover may only be slow.
      failed_when: patroni_switchover.rc != 0 or patroni_switchover.stdout is search('failed, details. 4')
