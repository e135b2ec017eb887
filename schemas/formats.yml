# Every format that we define, and its model. `make schemas` writes NAME.vVERSION.json for each.
# The command line's `output` is in generate.py.

# builder
build-file: builder.buildfile:BuildFile
inspection: builder.inspection:Result
lock: builder.lock:Lock
pool-index: builder.transfer:Index
stage-receipt: builder.cache:Receipt

# evidence
approval: evidence.approval:Approval
attempts: evidence.attempts:Log
components: evidence.components:Components
licences: evidence.licences:Entitlement
policy: builder.contents.policy:Policy
record: evidence.record:Record
trust: evidence.trust:TrustFile
vulnerabilities: evidence.vulnerabilities:Scan

# inventory and seed
seed-identity: seed.nodes:Identity
site: inventory.site:Site

# configure
image-listing: configure.operations.exporting:Listing
node-claim: configure.observed:Claim
snapshot-keys: configure.operations.snapshot_files:Keys

# profiles
group: profiles.model:Group
guest-manifest: profiles.guest:GuestManifest
platform: profiles.platforms:Platform
profile: profiles.model:Profile

# qualify
lab-ledger: qualify.labs:Ledger
lab-plan: qualify.plan:Plan
proxmox-lab: qualify.proxmox.backend:Remembered
proxmox-server: qualify.proxmox.server:Server
replay-differences: qualify.replay:Differences

# rollout
rollout-settings: rollout.settings:Settings
rollout-topology: rollout.topology:TopologyFile
update-manifest: rollout.manifest:Manifest
