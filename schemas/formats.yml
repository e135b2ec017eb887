# Every format that we define, and its model. `make schemas` writes NAME.vVERSION.json for each.
# The command line's `output` is in generate.py.

# builder
build-file: builder.sources.buildfile:BuildFile
hardening-exceptions: builder.hardening.exceptions:Exceptions
inspection: builder.image.inspection:Result
lock: builder.sources.lock:Lock
pool-index: builder.transfer:Index
stage-receipt: builder.store.cache:Receipt

# evidence
approval: evidence.statements.approval:Approval
attempts: evidence.statements.attempts:Log
components: evidence.statements.components:Components
decisions: builder.contents.decisions:Decisions
go-programs: builder.contents.golang.inventory:Inventory
hardening: evidence.statements.hardening:Hardening
licences: evidence.statements.components:Entitlement
policy: builder.contents.policy:Policy
record: evidence.statements.record:Record
supplement-index: evidence.delivery.web:Index
trust: evidence.signing.trust:TrustFile
vulnerabilities: evidence.statements.vulnerabilities:Scan
withdrawal: evidence.statements.withdrawal:Withdrawal

# inventory and seed
seed-identity: seed.nodes:Identity
seed-record: seed.identities:Record
site: inventory.site:Site

# configure
image-listing: configure.images.exporting:Listing
node-settings: configure.settings.part:Record
node-claim: configure.guests.observed:Claim
snapshot-keys: configure.cluster.snapshots:Keys

# profiles
group: profiles.model:Group
guest-manifest: profiles.guest:GuestManifest
platform: profiles.platforms:Platform
profile: profiles.model:Profile
versions: profiles.versions:Known

# qualify
lab-ledger: qualify.lab.labs:Ledger
suite: qualify.scenarios.custom:SuiteFile
lab-plan: qualify.lab.plan:Plan
proxmox-lab: qualify.proxmox.backend:Remembered
proxmox-server: qualify.proxmox.server:Server
replay-differences: qualify.recording.replay:Differences

# rollout
rollout-settings: rollout.planning.settings:Settings
rollout-topology: rollout.planning.topology:TopologyFile
update-manifest: rollout.update.manifest:Manifest
