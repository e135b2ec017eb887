format: 1
name: proxmox
title: Proxmox VE
profile: portable-x86-64
seed_format: nocloud
image_formats: [qcow2, raw]
cpu_type: x86-64-v2-AES
extra_cpu_flags: [aes]
hardware:
  firmware: uefi
  secure_boot: true
  machine: q35
  disk_controller: virtio-scsi
  nic_model: virtio
  seed_bus: sata
  guest_agent: true
  dhcp: false
answers:
  user_data: The node's NoCloud seed, uploaded as an ISO and attached as a CD.
  ssh_keys: In the seed, with the host key.
  network: The seed gives the address to the NIC with the node's MAC, or asks for DHCP.
  hostname: In the seed.
  console: With a serial port of the type `socket`, `qm terminal` shows the boot.
  check_in: None.
  agent: Optional. With the VM's agent option on, Proxmox can show addresses and shut the guest down.
  upload: Upload it as the content type Import (8.4 or later), use it with `import-from`, and enlarge the copy.
quirks:
  - Without settings, `qm` and the API make a VM with SeaBIOS, i440fx, the `kvm64` CPU and an LSI controller. The profile allows none of these.
  - Add no Proxmox cloud-init drive. It would be a second seed, whose instance id changes at every edit.
  - Secure Boot needs an EFI disk with `efitype=4m` and `pre-enrolled-keys=1`.
  - An upload silently replaces a file of the same name.
  - Whoever can use the ISO storage can read a seed, and so the node's host key.
