format: 1
name: libvirt
title: KVM with libvirt
profile: portable-x86-64
seed_format: nocloud
image_formats: [qcow2, raw]
cpu_type: host-model
hardware:
  firmware: uefi
  secure_boot: false
  machine: q35
  disk_controller: virtio-blk
  nic_model: virtio
  seed_bus: sata
  guest_agent: false
  dhcp: false
answers:
  user_data: The node's NoCloud seed, attached as a CD.
  ssh_keys: In the seed, with the host key.
  network: The seed gives the address to the NIC with the node's MAC, or asks for DHCP.
  hostname: In the seed.
  console: A serial port shows the boot; `virsh console` reads it.
  check_in: None.
  agent: Optional. It runs, restricted, if the VM has the agent's channel.
  upload: Copy the disk into a storage pool, once for each VM, and enlarge the copy.
quirks:
  - A domain with no `<cpu>` element gets QEMU's default CPU, which is below x86-64-v2.
  - A loader marked secure does not enforce Secure Boot until keys are enrolled.
  - "`virt-install --cloud-init` attaches a seed of its own. Leave that option out."
