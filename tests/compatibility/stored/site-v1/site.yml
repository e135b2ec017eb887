format: 1
release: omnia-guest-1.0.0
key: release.pub
ssh: {user: omnia, port: 22}
network: {prefix: 24, gateway: 192.0.2.1, dns: 192.0.2.2, ntp: time.example.org}
cluster: {name: service_cluster, vip: 192.0.2.10, cni: builtin}
nodes:
  - {hostname: kcp1, address: 192.0.2.11, mac: 52:54:00:00:02:11}
  - {hostname: kcp2, address: 192.0.2.12, mac: 52:54:00:00:02:12}
  - {hostname: kcp3, address: 192.0.2.13, mac: 52:54:00:00:02:13}
