---
# Every task is safe to repeat. The cluster's version decides which node runs `upgrade apply`, also in a resumed run.
- name: Upgrade the node
  become: true
  block:
    - name: Install kubeadm
      ansible.builtin.import_tasks: install-packages.yml
      vars:
        kubeadm_packages: [kubeadm]

    - name: Read the cluster version
      ansible.builtin.import_tasks: read-cluster-version.yml

    - name: Run kubeadm upgrade
      ansible.builtin.command: >-
        kubeadm upgrade {{ 'apply --yes v' ~ kubernetes_version if kubeadm_is_first | bool else 'node' }}
        {{ kubeadm_upgrade_arguments | default('') }}
      changed_when: true

    - name: Install the kubelet and kubectl
      ansible.builtin.import_tasks: install-packages.yml
      vars:
        kubeadm_packages: [kubelet, kubectl]

    - name: Restart the kubelet
      ansible.builtin.systemd_service:
        name: kubelet
        state: restarted
        daemon_reload: true
