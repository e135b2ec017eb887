# A GitLab pipeline that builds one candidate, boots the full suite on three machines, and merges the records.
# OMNIA_RELEASE_KEY is a protected variable of the type File. docs/suites.md explains the rest.
stages: [build, shard, merge]

variables:
  RELEASE: .venv/bin/omnia-release

default:
  tags: [debian] # shell runners, with sudo or the host packages
  before_script:
    - make setup
    - chmod 600 "$OMNIA_RELEASE_KEY"

build:
  stage: build
  script:
    - scripts/rootless "$RELEASE" build --out candidate --key "$OMNIA_RELEASE_KEY"
  artifacts:
    paths: [candidate/] # over 1 GB: the instance's limit for artifacts may need raising

# GitLab hands on only a retried job's last artifacts. Run a new pipeline instead, or a failure is lost.
shard:
  stage: shard
  parallel: 3
  timeout: 2h
  script:
    - |
      "$RELEASE" qualify candidate --key "$OMNIA_RELEASE_KEY" --suite full --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --out "shards/$CI_NODE_INDEX"
  artifacts:
    when: always
    paths: [shards/]

merge:
  stage: merge
  when: always
  script:
    - |
      "$RELEASE" merge candidate shards/* --key "$OMNIA_RELEASE_KEY"
  artifacts:
    when: always
    paths: [candidate/]
