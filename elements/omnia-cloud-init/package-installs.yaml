cloud-init:
