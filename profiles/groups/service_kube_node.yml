format: 1
name: service_kube_node
title: Service Kubernetes workers
node_counts: []  # any
minimum: {vcpus: 2, memory_mib: 2048, disk_gib: 20}
recommended: {vcpus: 4, memory_mib: 16384, disk_gib: 100}
statements:
  - This record is of workers that are VMs of this disk. It says nothing of workers that Omnia provisions.
