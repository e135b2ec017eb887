qemu-guest-agent:
