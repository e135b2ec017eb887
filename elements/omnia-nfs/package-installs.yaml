nfs-common:
