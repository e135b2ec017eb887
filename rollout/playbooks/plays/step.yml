# Not beside roles/: Ansible would search that folder before the site's own.
- name: One step of a rollout
  hosts: all
  gather_facts: false
  tasks:
    - name: Run the host's role
      ansible.builtin.include_role:
        name: "{{ rollout_role }}"
        apply:
          timeout: "{{ rollout_seconds }}"
