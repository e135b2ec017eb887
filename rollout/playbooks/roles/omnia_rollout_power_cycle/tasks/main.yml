- name: Run compute.power_cycle
  omnia_rollout:
    program: shell
    request: "{{ rollout }}"
