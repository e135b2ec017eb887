linux-image-cloud-amd64:
shim-signed:
systemd-boot:
systemd-boot-efi-amd64-signed:
systemd-repart:
tiny-initramfs:
# The disk is assembled with the guest's own copies of these, so the lock pins them too.
dosfstools:
e2fsprogs:
fdisk:
mtools:
zstd:
