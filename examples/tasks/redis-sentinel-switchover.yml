---
# A task file for `switchovers`: pauses writes, waits for the replicas, and has Sentinel fail over. For Redis 6.2 or later.
# Needs kubectl on the controller, and sh and redis-cli in the pods' default container, whose REDISCLI_AUTH or
# REDIS_PASSWORD is the password. Optional: redis_master_name (mymaster), redis_sentinel_host (127.0.0.1, as seen from
# the master's pod), redis_sentinel_port (26379), redis_cli (redis-cli, with any options for TLS),
# redis_retries (20, two seconds apart).
- name: Switch over a Redis master
  vars:
    redis_kubectl: "{{ node_maintenance_kubectl + ['--namespace=' ~ node_maintenance_leader.namespace] }}"
    redis_functions: |
      [ -z "$REDIS_PASSWORD" ] || export REDISCLI_AUTH="${REDISCLI_AUTH:-$REDIS_PASSWORD}"
      run_redis() { {{ redis_cli | default('redis-cli') }} "$@" </dev/null; }
      get_info() { field=$1; shift; run_redis "$@" INFO | tr -d '\r' | sed -n "s/^$field://p"; }
  block:
    - name: Check that kubectl uses the cluster of this run
      ansible.builtin.command:
        argv: "{{ redis_kubectl + ['get', 'pod', node_maintenance_leader.name, '--output=jsonpath={.metadata.uid}'] }}"
      register: redis_uid
      changed_when: false
      failed_when: redis_uid.stdout | default('') != node_maintenance_leader.uid

    # Sentinel may know a replica by a host name or a Service's address, but its run ID is unambiguous.
    - name: Read the candidates' run IDs
      ansible.builtin.command:
        argv: "{{ redis_kubectl + ['exec', '--stdin', redis_candidate.name, '--', 'sh'] }}"
        stdin: "{{ redis_functions }}\nget_info run_id"
      loop: "{{ node_maintenance_candidates }}"
      loop_control:
        loop_var: redis_candidate
        label: "{{ redis_candidate.name }}"
      register: redis_run_ids
      changed_when: false

    # One script, so that writes are paused no longer than necessary.
    - name: Fail over with writes paused
      vars:
        redis_arguments:
          - "{{ redis_master_name | default('mymaster') }}"
          - "{{ redis_sentinel_host | default('127.0.0.1') }}"
          - "{{ redis_sentinel_port | default(26379) }}"
          - "{{ redis_run_ids.results | map(attribute='stdout') | join(' ') }}"
      ansible.builtin.command:
        argv: "{{ redis_kubectl + ['exec', '--stdin', node_maintenance_leader.name, '--', 'sh', '-s', '--'] + redis_arguments | map('string') | list }}"
        stdin: |
          {{ redis_functions }}
          name=$1 sentinel_host=$2 sentinel_port=$3 candidate_ids=$4
          run_sentinel() { run_redis -h "$sentinel_host" -p "$sentinel_port" SENTINEL "$@"; }
          fail() { echo "$*"; exit 1; }
          # Sentinel needs 10 s to find a replica that has just restarted. Status 75 repeats the task.
          fail_for_now() { echo "$*"; exit 75; }
          unpause_and_fail() { run_redis CLIENT UNPAUSE; fail "$@"; }
          # Prints the options that connect to each replica that Sentinel could promote, after its run ID.
          list_replicas() {
            run_sentinel REPLICAS "$name" | while read -r key && read -r value; do
              case $key in
                ip) host=$value ;;
                port) port=$value ;;
                runid) id=$value ;;
                flags) flags=$value ;;
                slave-priority) case $flags/$value in *down* | *disconnected* | */0) ;; *) echo "$id -h $host -p $port" ;; esac ;;
              esac
            done
          }
          # Prints the options that connect to the first replica for which `"$@" OPTIONS` fails.
          find_failing_replica() {
            echo "$replicas" | while read -r id options; do "$@" $options || { echo "$options"; break; }; done
          }
          is_candidate() { case " $candidate_ids " in *" $id "*) ;; *) false ;; esac; }
          is_replicating() { [ "$(get_info master_link_status "$@") $(get_info master_replid "$@")" = "up $replication_id" ]; }
          has_all_writes() { [ "$(get_info slave_repl_offset "$@")" -ge "$offset" ]; }
          is_replica() { [ "$(get_info role "$@")" != master ]; }

          run_id=$(get_info run_id)
          [ -n "$run_id" ] || fail "Redis does not answer INFO: $(run_redis PING 2>&1 | head -n 1)"
          run_sentinel MASTER "$name" | grep -qx "$run_id" || fail "this pod is not the master $name of $sentinel_host:$sentinel_port"
          replication_id=$(get_info master_replid) replicas=$(list_replicas)
          [ -n "$replicas" ] || fail_for_now "Sentinel knows no replica that it could promote"
          # Sentinel chooses the replica, so each one that it could choose must pass.
          replica=$(find_failing_replica is_candidate)
          [ -z "$replica" ] || fail_for_now "the replica at $replica is not a candidate, but Sentinel could promote it"
          replica=$(find_failing_replica is_replicating)
          [ -z "$replica" ] || fail_for_now "the replica at $replica is not replicating"

          [ "$(run_redis CLIENT PAUSE 60000 WRITE)" = OK ] || fail "CLIENT PAUSE WRITE was refused"
          start=$(date +%s) offset=$(get_info master_repl_offset)
          until replica=$(find_failing_replica has_all_writes); [ -z "$replica" ]; do
            [ $(($(date +%s) - start)) -lt 3 ] || unpause_and_fail "the replica at $replica is behind, although writes were paused"
            sleep 0.1
          done
          reply=$(run_sentinel FAILOVER "$name")
          [ "$reply" = OK ] || unpause_and_fail "Sentinel refused the failover: $reply"
          until master=$(find_failing_replica is_replica); [ -n "$master" ]; do
            # The failover may still happen, so the pause is left to expire.
            [ $(($(date +%s) - start)) -lt 50 ] || fail "Sentinel promoted no replica within 50 s"
            sleep 0.1
          done
          # Sentinel demotes the old master only several seconds later. Writes in between would be lost.
          set -- $master
          reply=$(run_redis REPLICAOF "$2" "$4")
          case $reply in OK*) run_redis CLIENT UNPAUSE ;; *) echo "REPLICAOF was refused, so the pause is left to expire: $reply" ;; esac
      register: redis_failover
      until: redis_failover.rc | default(1) != 75
      retries: "{{ redis_retries | default(20) }}"
      delay: 2
      changed_when: redis_failover.rc | default(1) == 0
      ignore_errors: true # The next task names the cause, which kubectl's last line would hide.

    - name: Check the failover
      ansible.builtin.fail:
        msg: "{{ redis_failover.stdout_lines[-1:] | join or redis_failover.stderr }}"
      when: redis_failover is failed
