"""The optional Proxmox VE provider. It is for the lab only."""
