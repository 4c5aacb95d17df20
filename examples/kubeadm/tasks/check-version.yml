---
# The kubelet is upgraded last, so its version shows whether the node is done. An interrupted node is always resumed.
- name: Read the kubelet version
  ansible.builtin.command: kubelet --version
  register: kubelet_version
  changed_when: false

- name: Set whether the node needs maintenance
  ansible.builtin.set_fact:
    node_maintenance_needed: "{{ kubelet_version.stdout != 'Kubernetes v' ~ kubernetes_version }}"

# A missing package or a failed preflight check stops the run before the first drain.
- name: Check that the upgrade is possible
  become: true
  when: node_maintenance_needed | bool
  block:
    - name: Install kubeadm
      ansible.builtin.import_tasks: install-packages.yml
      vars:
        kubeadm_packages: [kubeadm]

    - name: Read the cluster version
      ansible.builtin.import_tasks: read-cluster-version.yml

    - name: Run kubeadm upgrade plan
      ansible.builtin.command: kubeadm upgrade plan v{{ kubernetes_version }} {{ kubeadm_plan_arguments | default('') }}
      throttle: 1 # Each call runs a health check Job in kube-system.
      changed_when: false
      when: kubeadm_is_first | bool
