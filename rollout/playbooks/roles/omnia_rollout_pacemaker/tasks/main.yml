- name: Pacemaker
  omnia_rollout:
    program: pacemaker
    request: "{{ rollout }}"
