# A suite of your own. docs/suites.md explains it.
format: 1
name: site-checks
scenarios:
  - name: scsi
    summary: The disk on virtio-scsi, as our hypervisors have it.
    guests:
      - {disk_controller: virtio-scsi}
    checks:
      - boot
      - validate
      - hardware-as-declared
      - name: root-on-scsi
        run: findmnt --noheadings --output SOURCE / | grep /dev/sda
  - name: cluster
    summary: One control plane, and what our workloads expect of it.
    checks:
      - boot
      - configure
      - name: workloads
        pytest: test_workloads.py
