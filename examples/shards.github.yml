# A GitHub Actions workflow that builds one candidate, boots the full suite on three machines, and merges the records.
# Copy it to .github/workflows/ in your fork of omnia-guest. docs/suites.md explains it.
name: shards

on:
  workflow_dispatch:

permissions:
  contents: read

env:
  RELEASE: .venv/bin/omnia-release

jobs:
  build:
    runs-on: [self-hosted, linux, x64]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make setup
      - name: Build
        env:
          PRIVATE_KEY: ${{ secrets.OMNIA_RELEASE_KEY }}
        run: |
          key=$(mktemp) && trap 'rm -f "$key"' EXIT && printenv PRIVATE_KEY > "$key"
          scripts/rootless "$RELEASE" build --out candidate --key "$key"
      - uses: actions/upload-artifact@v4
        with:
          name: candidate
          path: candidate/
          compression-level: 0

  shard:
    needs: build
    runs-on: [self-hosted, linux, x64]
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        number: [1, 2, 3]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make setup
      - uses: actions/download-artifact@v4
        with:
          name: candidate
          path: candidate
      - name: Boot this shard
        env:
          PRIVATE_KEY: ${{ secrets.OMNIA_RELEASE_KEY }}
          SHARD: ${{ matrix.number }}/${{ strategy.job-total }}
          PART: ${{ matrix.number }}-${{ github.run_attempt }}
        run: |
          key=$(mktemp) && trap 'rm -f "$key"' EXIT && printenv PRIVATE_KEY > "$key"
          "$RELEASE" qualify candidate --key "$key" --suite full --shard "$SHARD" --out "shards/$PART"
      # Also a shard that failed, and each attempt under its own name: a second try must not hide the first.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.number }}-${{ github.run_attempt }}
          path: shards/

  merge:
    needs: [build, shard]
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: [self-hosted, linux, x64]
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make setup
      - uses: actions/download-artifact@v4
        with:
          name: candidate
          path: candidate
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - name: Merge
        env:
          PRIVATE_KEY: ${{ secrets.OMNIA_RELEASE_KEY }}
        run: |
          key=$(mktemp) && trap 'rm -f "$key"' EXIT && printenv PRIVATE_KEY > "$key"
          "$RELEASE" merge candidate shards/* --key "$key"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: merged-candidate-${{ github.run_attempt }}
          path: candidate/
          compression-level: 0
