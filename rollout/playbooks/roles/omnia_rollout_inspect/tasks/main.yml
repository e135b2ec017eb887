- name: Gather facts and run the checks
  omnia_rollout:
    program: inspect
    request: "{{ rollout }}"
