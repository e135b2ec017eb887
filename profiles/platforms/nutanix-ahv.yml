format: 1
name: nutanix-ahv
title: Nutanix AHV
profile: portable-x86-64-configdrive
seed_format: configdrive
image_formats: [qcow2]
cpu_type: the cluster's own
hardware:
  firmware: uefi
  secure_boot: false
  machine: q35
  disk_controller: virtio-scsi
  nic_model: virtio
  seed_bus: sata
  guest_agent: false
  dhcp: true
  smbios: {manufacturer: Nutanix, product: AHV}
answers:
  user_data: A config drive v2. AHV makes one from user data given to its guest customization, or attach the node's own as a CD.
  ssh_keys: AHV has no key service, so they are in the user data, with the host key.
  network: DHCP, from AHV's address management. Reserve the node's address there.
  hostname: AHV offers one by DHCP. The guest keeps the one in its user data.
  console: AHV needs none.
  check_in: None.
  agent: None.
  upload: Add it to the image service as a disk, clone it for each VM, and enlarge the clone.
quirks:
  - AHV's config drive may lack `meta_data.json`, and cloud-init would skip it. The guest then takes the VM's UUID as its instance id.
  - AHV also offers the machine type PC, legacy boot and e1000 NICs. The profile allows none of these.
  - Guest customization carries no network settings. For a static address, attach the node's own config drive instead.
