- name: Copy the packages
  ansible.builtin.copy:
    src: "{{ item.file }}"
    dest: /var/cache/omnia-rollout/
    mode: "0600"
    directory_mode: "0700"
  loop: "{{ rollout.packages }}"

- name: Install the packages
  omnia_rollout:
    program: install
    request: "{{ rollout | combine({'folder': '/var/cache/omnia-rollout'}) }}"
