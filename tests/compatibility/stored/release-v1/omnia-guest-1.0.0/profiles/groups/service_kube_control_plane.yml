format: 1
name: service_kube_control_plane
title: Service Kubernetes control plane
node_counts: [1, 3, 5]
minimum: {vcpus: 2, memory_mib: 2048, disk_gib: 20}
recommended: {vcpus: 4, memory_mib: 16384, disk_gib: 100}
statements:
  - Slurm application ownership remains in JA-6312.
