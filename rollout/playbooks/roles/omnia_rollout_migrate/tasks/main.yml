# The lock makes a resumed run wait for a migration that outlived the run that began it.
- name: Migrate the shared state
  ansible.builtin.command:
    argv: [flock, --close, /run/omnia-rollout.lock, sh]
    stdin: "{{ rollout.command }}"
