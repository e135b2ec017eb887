# Through standard input, so that a BMC's password stays off the command line.
- name: Run compute.power_cycle
  ansible.builtin.command:
    argv: "{{ ['sh', '-s', '--'] + rollout.nodes }}"
    stdin: "{{ rollout.command }}"
