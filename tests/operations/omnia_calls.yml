# The kinds of call that Omnia's playbooks make as root on the VIP's host, made in the same way.
# Comments name files of dell/omnia; T/ is src/telemetry/. It needs a configured cluster, and leaves nothing in it.
- name: Make Omnia's calls on the control plane
  hosts: all
  remote_user: root  # T/playbooks/deploy/telemetry_prereq.yml
  gather_facts: true
  any_errors_fatal: true
  vars:
    space: omnia-calls
    etcd_pki: /etc/kubernetes/pki/etcd
  tasks:
    - name: Be root, with facts
      ansible.builtin.assert:
        that: ansible_facts.user_uid == 0

    # T/roles/precheck/tasks/check_control_plane.yml
    - name: Run kubectl with no path and no kubeconfig
      ansible.builtin.command: kubectl {{ item }}
      loop: [version --client, cluster-info]
      changed_when: false

    # The same file
    - name: Pipe kubectl through awk in bash
      ansible.builtin.shell:
        cmd: set -o pipefail; kubectl get nodes -l node-role.kubernetes.io/control-plane --no-headers | awk '{print $2}'
        executable: /bin/bash
      register: states
      changed_when: false
      failed_when: states.rc != 0 or states.stdout_lines | unique != ['Ready']

    # T/roles/deploy_powerscale/tasks/helm_install_karavi.yml
    - name: Pipe kubectl through jq
      ansible.builtin.shell:
        cmd: set -o pipefail; kubectl get namespace kube-system -o json | jq -e '.status.phase == "Active"'
        executable: /bin/bash
      changed_when: false

    # T/roles/common/tasks/install_single_python_package.yml, which would turn to pip if this failed
    - name: Import a library and read its version
      ansible.builtin.command: python3 -c "import {{ item }} as library; print(library.__version__)"
      # The last four: T/roles/deploy_ldms/files/nersc-ldms-aggr/*.py, and kubernetes.core's modules
      loop: [kubernetes, pymysql, yaml, requests, urllib3, jsonpatch]
      changed_when: false

    # T/plugins/modules/insert_idracips_mysqldb.py; kubernetes.core.k8s uses the dynamic client
    - name: Find a pod's address with the Python client and root's own kubeconfig
      ansible.builtin.command:
        cmd: python3 -
        stdin: |
          from kubernetes import client, config, dynamic
          config.load_kube_config()
          pods = dynamic.DynamicClient(client.ApiClient()).resources.get(api_version="v1", kind="Pod")
          name = pods.get(namespace="kube-system", label_selector="component=etcd").items[0].metadata.name
          print(client.CoreV1Api().read_namespaced_pod(name, "kube-system").status.pod_ip or "")
      register: pod_address
      changed_when: false
      failed_when: pod_address.rc != 0 or not pod_address.stdout

    # src/orchestrator/roles/provision_common/templates/powerscale/deploy_powerscale_csi.sh.j2
    - name: Ping an address, here a node's
      ansible.builtin.command: ping -c 1 {{ pod_address.stdout }}
      changed_when: false

    # The share at k8s_cluster_mount of T/input/telemetry_packages.yml, and the pods' NFS volumes
    - name: Have an NFS client
      ansible.builtin.command: mount.nfs -V
      changed_when: false

    - name: Have the programs that Omnia points at other hosts
      ansible.builtin.command: "{{ item }}"
      loop:
        - sshpass -V  # T/roles/precheck/tasks/check_powerscale_privileges.yml
        - ssh -V  # T/roles/deploy_idrac_telemetry/tasks/initiate_telemetry_service_cluster.yml
        - git --version  # T/roles/deploy_powerscale/tasks/get_powerscale_telemetry_dependencies.yml
      changed_when: false

    # upgrade/roles/upgrade_k8s/tasks/step_etcd_health_check.yml
    - name: Name an etcd pod
      ansible.builtin.command: kubectl -n kube-system get pods -l component=etcd -o name
      register: etcd_pods
      changed_when: false

    # The same file
    - name: Ask for every member's health with the etcdctl in that pod
      ansible.builtin.command: >-
        kubectl -n kube-system exec {{ etcd_pods.stdout_lines | first }} -- etcdctl endpoint health --cluster
        --endpoints https://127.0.0.1:2379 --cacert {{ etcd_pki }}/ca.crt
        --cert {{ etcd_pki }}/server.crt --key {{ etcd_pki }}/server.key
      changed_when: false

    - name: Make a folder to work in
      ansible.builtin.tempfile:
        state: directory
      register: work

    - name: Build a chart and install it
      block:
        # T/roles/deploy_ldms/tasks/deploy_ldms_aggregator_k8s.yml copies its chart, and make writes the values
        - name: Copy a chart and a Makefile
          ansible.builtin.copy:
            dest: "{{ work.path }}/{{ item.key }}"
            content: "{{ item.value }}"
            mode: "0644"
          loop: "{{ files | dict2items }}"
          loop_control:
            label: "{{ item.key }}"
          vars:
            files:
              Chart.yaml: "apiVersion: v2\nname: calls\nversion: 1.0.0\n"
              map.yaml: !unsafe "{apiVersion: v1, kind: ConfigMap, metadata: {name: calls}, data: {word: {{ .Values.word }} }}\n"
              Makefile: |
                .RECIPEPREFIX = >
                all:
                > mkdir -p calls/templates && cp Chart.yaml calls && cp map.yaml calls/templates
                > tar -czf calls.tar.gz calls
                > python3 -c 'import yaml; print(yaml.safe_dump(dict(word="made")))' >made.yaml

        # The same file
        - name: Run make
          ansible.builtin.command:
            cmd: make
            chdir: "{{ work.path }}"
          changed_when: true

        # T/roles/deploy_victoria/metrics/tasks/prepare.yml makes its certificates on this host
        - name: Make a certificate
          ansible.builtin.command:
            cmd: openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=calls -keyout tls.key -out tls.crt
            chdir: "{{ work.path }}"
          changed_when: true

        # T/roles/deploy_kafka/tasks/install_operator.yml
        - name: Give kubectl a manifest on standard input
          ansible.builtin.command:
            cmd: kubectl apply -f -
            stdin: "{{ {'apiVersion': 'v1', 'kind': 'Namespace', 'metadata': {'name': space}} | to_json }}"
          changed_when: true

        # The same file installs from an archive; the LDMS aggregator is upgraded from a folder
        - name: Install the chart, upgrade it and ask for its status
          ansible.builtin.command:
            cmd: helm -n {{ space }} {{ item }}
            chdir: "{{ work.path }}"
          loop:
            - install calls ./calls.tar.gz --set word=first
            - upgrade calls ./calls --values made.yaml
            - status calls
          changed_when: true

        # T/roles/deploy_powerscale/tasks/helm_install_karavi.yml
        - name: List the release
          ansible.builtin.command: helm list -n {{ space }} -q
          register: releases
          changed_when: false
          failed_when: releases.rc != 0 or releases.stdout != 'calls'

        - name: See the upgrade's value in the cluster
          ansible.builtin.command: kubectl -n {{ space }} get configmap calls -o jsonpath={.data.word}
          register: word
          changed_when: false
          failed_when: word.rc != 0 or word.stdout != 'made'

      always:
        - name: Remove the namespace, and with it the release
          ansible.builtin.command: kubectl delete namespace {{ space }} --ignore-not-found --timeout 120s
          changed_when: true

        - name: Remove the folder
          ansible.builtin.file:
            path: "{{ work.path }}"
            state: absent
