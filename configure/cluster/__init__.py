"""What phases and maintenance commands share: kubeadm, tokens, DNS, snapshots and the decisions."""
