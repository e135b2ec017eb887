"""A small Omnia site, as text."""

HEADER = (
    "FUNCTIONAL_GROUP_NAME,GROUP_NAME,SERVICE_TAG,PARENT_SERVICE_TAG,"
    "HOSTNAME,ADMIN_MAC,ADMIN_IP,BMC_MAC,BMC_IP"
)
MAPPING = f"""\
{HEADER}
slurm_node_aarch64,SU1,TAG001,TAG009,cn1,b0:7b:25:00:0a:01,192.0.2.31,b0:7b:25:00:0b:01,192.0.2.131
service_kube_control_plane_x86_64,grp3,,,kcp1,52:54:00:0a:00:11,192.0.2.11,,
service_kube_control_plane_x86_64,grp3,,,kcp2,52:54:00:0a:00:12,192.0.2.12,,
service_kube_control_plane_x86_64,grp4,,,kcp3,52:54:00:0a:00:13,192.0.2.13,,
service_kube_node_x86_64,grp5,TAG009,,kw1,b0:7b:25:00:0a:02,192.0.2.21,,
"""
OMNIA_CONFIG = """\
compute_k8s_cluster:
  - {cluster_name: compute, deployment: true, k8s_pod_network_cidr: 10.9.0.0/16}
service_k8s_cluster:
  - cluster_name: spare
    deployment: false
  - cluster_name: services
    deployment: yes
    k8s_cni: "calico"
    pod_external_ip_range: "192.0.2.170-192.0.2.200"
    k8s_service_addresses: "10.96.0.0/16"
    k8s_pod_network_cidr: "10.244.0.0/16"
"""
HA_CONFIG = """\
service_k8s_cluster_ha:
  - {cluster_name: spare, virtual_ip_address: 192.0.2.9}
  - cluster_name: services
    enable_k8s_ha: true
    virtual_ip_address: "192.0.2.10"
"""
NETWORK_SPEC = """\
Networks:
- admin_network:
    netmask_bits: "23"
    primary_oim_admin_ip: "192.0.2.254"
    router: "192.0.2.1"
    dynamic_range: "192.0.2.201-192.0.2.250"
    dns: [192.0.2.2]
    ntp_servers:
      - {address: time.example.org, type: pool}
    additional_subnets: []
- ib_network: {netmask_bits: "16"}
"""
SITE = """\
ssh: {identity: id}
network: {gateway: 192.0.2.1, dns: 192.0.2.2}
cluster:
  vip: 192.0.2.10
nodes:
  - {hostname: kcp1, address: 192.0.2.11, mac: 52:54:00:12:34:56}
  - {hostname: kcp2, address: 192.0.2.12, mac: 52:54:00:12:34:57}
  - {hostname: kcp3, address: 192.0.2.13, mac: 52:54:00:12:34:58}
"""


def omnia_folder(folder, mapping=MAPPING, config=OMNIA_CONFIG, ha=HA_CONFIG, network=NETWORK_SPEC):
    folder.mkdir(exist_ok=True)
    names = ("pxe_mapping_file.csv", "omnia_config.yml", "high_availability_config.yml", "network_spec.yml")
    for name, text in zip(names, (mapping, config, ha, network), strict=True):
        if text is not None:
            (folder / name).write_text(text)
    return folder
