# A Proxmox server for the lab: omnia-release qualify candidate --key release.key --proxmox proxmox.yml
format: 1
url: https://pve.example.org:8006
ca: pve-root-ca.pem
token_file: proxmox.token
node: pve1
pool: omnia-lab
disk_storage: local-lvm
file_storage: omnia-lab
bridge: vmbr1
addresses: [192.0.2.11, 192.0.2.12, 192.0.2.13]
vip: 192.0.2.10
prefix: 24
