# Alone: a resumed run waits for a migration that outlived the run that began it.
- name: Migrate the shared state
  omnia_rollout:
    program: shell
    request: "{{ rollout | combine({'alone': true}) }}"
