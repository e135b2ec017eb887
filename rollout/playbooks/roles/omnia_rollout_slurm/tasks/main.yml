- name: Slurm
  omnia_rollout:
    program: slurm
    request: "{{ rollout }}"
