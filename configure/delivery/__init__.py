"""What comes before a VM exists. Nothing here reaches a guest or a hypervisor."""
