---
# Creates the project, the job template with its survey, and a weekly schedule that starts out disabled.
# It needs the awx.awx collection, and CONTROLLER_HOST and CONTROLLER_OAUTH_TOKEN in the environment.
#
#   ansible-playbook examples/awx/configure.yml -e repository=<git URL> -e image=<execution environment's image>
- name: Set up node maintenance in AWX
  hosts: localhost
  gather_facts: false
  vars:
    title: Node maintenance
    organization: Default
    # These exist already: an inventory of the nodes' hosts, a Kubernetes bearer token, and a machine credential.
    inventory: Kubernetes nodes
    credentials: [Kubernetes API, Kubernetes nodes]
    schedule: DTSTART;TZID=UTC:20260103T020000 RRULE:FREQ=WEEKLY;INTERVAL=1;BYDAY=SA
    schedule_enabled: false
    answers:
      node_maintenance_selector: "!node-role.kubernetes.io/control-plane"
      node_maintenance_prepare_tasks: examples/tasks/apt-prepare.yml
      node_maintenance_tasks: examples/tasks/apt.yml
      node_maintenance_reboot: if_required
      node_maintenance_max_duration: 4h
      node_maintenance_on_max_duration: pause
  tasks:
    - name: Register the execution environment
      awx.awx.execution_environment:
        name: "{{ title }}"
        organization: "{{ organization }}"
        image: "{{ image }}"

    - name: Create the project
      awx.awx.project:
        name: "{{ title }}"
        organization: "{{ organization }}"
        scm_type: git
        scm_url: "{{ repository }}"
        wait: true # AWX accepts a playbook only after the project has synced.

    - name: Create the job template
      awx.awx.job_template:
        name: "{{ title }}"
        organization: "{{ organization }}"
        project: "{{ title }}"
        playbook: playbooks/node-maintenance.yml
        execution_environment: "{{ title }}"
        inventory: "{{ inventory }}"
        credentials: "{{ credentials }}"
        job_type: run
        ask_job_type_on_launch: true # Check shows the plan and changes nothing.
        allow_simultaneous: false
        survey_enabled: true
        survey_spec: "{{ lookup('ansible.builtin.file', 'survey.json') | from_json }}"

    - name: Create the weekly schedule
      awx.awx.schedule:
        name: "{{ title }}, weekly"
        organization: "{{ organization }}"
        unified_job_template: "{{ title }}"
        rrule: "{{ schedule }}"
        extra_data: "{{ answers }}"
        enabled: "{{ schedule_enabled }}"
