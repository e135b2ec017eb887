- name: Assign what the nodes boot
  omnia_rollout:
    program: http
    request: "{{ rollout }}"
