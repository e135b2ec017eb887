format: 1
name: winter
source: "1"
target: "2"
state:
  source_reads: [1]
  target_reads: [1, 2]
  migration: {to: 2, command: migrate, irreversible: true}
oim: &agent
  update:
    packages: [{name: agent, version: "2", file: agent_2.deb}]
  rollback:
    packages: [{name: agent, version: "1", file: agent_1.deb}]
  restart: [agent]
groups:
  slurm_node_x86_64: *agent
