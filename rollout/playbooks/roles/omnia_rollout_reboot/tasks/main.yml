# A run that was killed may have left the node halfway through its reboot.
- name: Wait for the node
  ansible.builtin.wait_for_connection:
    timeout: "{{ rollout.seconds }}"
    sleep: 2

- name: Read the boot id
  omnia_rollout:
    program: inspect
  register: before

- name: Reboot, unless it has since its assignment
  when: rollout.boot_id in ["", before.rollout_result.boot_id]
  block:
    - name: Reboot
      ansible.builtin.reboot:
        reboot_timeout: "{{ rollout.seconds }}"
        reboot_command: systemctl --no-block reboot

    - name: Read the new boot id
      omnia_rollout:
        program: inspect
