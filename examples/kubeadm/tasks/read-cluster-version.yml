---
- name: Check whether this is a control-plane node
  ansible.builtin.stat:
    path: /etc/kubernetes/manifests/kube-apiserver.yaml
  register: kubeadm_api_server

- name: Read the cluster version from kubeadm-config
  ansible.builtin.command: >-
    kubectl --kubeconfig=/etc/kubernetes/admin.conf --namespace=kube-system
    get configmap kubeadm-config --output=jsonpath={.data.ClusterConfiguration}
  register: kubeadm_config
  changed_when: false
  when: kubeadm_api_server.stat.exists

- name: Set whether this node would run kubeadm upgrade apply
  ansible.builtin.set_fact:
    kubeadm_is_first: >-
      {{ kubeadm_api_server.stat.exists
         and (kubeadm_config.stdout | from_yaml).kubernetesVersion != 'v' ~ kubernetes_version }}
