---
# Patches and reboots three nodes over SSH while requests flow. On kind, whose nodes cannot reboot, there is no
# group `nodes`, and every step is skipped.
prerun: false
ansible:
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/playbooks/collections
    K8S_AUTH_KUBECONFIG: ${MOLECULE_EPHEMERAL_DIRECTORY}/scenario/lab/kubeconfig
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_EPHEMERAL_DIRECTORY}/scenario/inventory.json
scenario:
  test_sequence:
    - destroy
    - create
    - converge
    - verify
    - destroy
