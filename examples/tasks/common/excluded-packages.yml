---
# Kubernetes and the container runtime have upgrade procedures of their own, so a patch job excludes their packages.
# Set patch_kubernetes or patch_container_runtime to true to include them.
- name: Set the patterns of the excluded packages
  vars:
    patch_kubernetes_packages: [kubeadm, kubectl, kubelet, cri-tools, "kubernetes*", "k3s*", "rke2*"]
    patch_runtime_packages:
      - "containerd*"
      - containernetworking-plugins
      - "cri-o*"
      - cri-dockerd
      - crun
      - "docker-ce*"
      - docker.io
      - "moby-*"
      - runc
  ansible.builtin.set_fact:
    patch_excluded_packages: >-
      {{ ([] if patch_kubernetes | default(false) | bool else patch_kubernetes_packages)
         + ([] if patch_container_runtime | default(false) | bool else patch_runtime_packages) }}
