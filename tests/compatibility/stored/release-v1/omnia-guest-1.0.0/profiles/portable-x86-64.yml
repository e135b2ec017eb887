format: 1
name: portable-x86-64
version: 1.0.0
description: A UEFI q35 machine with virtio devices and a NoCloud seed.
os: {id: debian, version: "13"}
architecture: x86_64
firmware:
  mode: uefi
  secure_boot: [true, false]
machine_types: [q35]
controllers:
  disk: [virtio-blk, virtio-scsi]
  nic: [virtio]
cpu:
  level: x86-64-v2
  flags: [cx16, lahf_lm, pni, popcnt, sse4_1, sse4_2, ssse3]
datasource:
  types: [nocloud]
  buses: [sata, virtio-scsi, virtio-blk]
guest_agent:
  required: false
  blocked_commands:
    - guest-exec
    - guest-exec-status
    - guest-file-close
    - guest-file-flush
    - guest-file-open
    - guest-file-read
    - guest-file-seek
    - guest-file-write
    - guest-set-user-password
    - guest-ssh-add-authorized-keys
    - guest-ssh-get-authorized-keys
    - guest-ssh-remove-authorized-keys
