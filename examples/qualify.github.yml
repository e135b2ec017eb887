# A GitHub Actions workflow that builds a release, qualifies it, and uploads the records.
# Copy it to .github/workflows/ in your fork of omnia-guest. docs/platforms.md lists what it needs.
name: qualify

on:
  push:
    tags: ["v*"]
  workflow_dispatch:
    inputs:
      suite:
        description: The suite to run
        type: choice
        options: [smoke, full]
        default: smoke

permissions:
  contents: read

jobs:
  qualify:
    # A Debian 12 or 13 machine, with sudo or the host packages. Without KVM the lab emulates, and the record says so.
    runs-on: [self-hosted, linux, x64]
    timeout-minutes: 180
    env:
      SUITE: ${{ inputs.suite || 'full' }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Write the keys
        env:
          PRIVATE_KEY: ${{ secrets.OMNIA_RELEASE_KEY }}
          PUBLIC_KEY: ${{ vars.OMNIA_RELEASE_PUBLIC_KEY }}
        run: |
          umask 077
          printenv PRIVATE_KEY > "$RUNNER_TEMP/release.key"
          printenv PUBLIC_KEY > "$RUNNER_TEMP/release.pub"

      - name: Build, qualify and publish
        run: make release SUITE="$SUITE" KEY="$RUNNER_TEMP/release.key"

      - name: Verify
        run: .venv/bin/omnia-guest verify dist/latest --key "$RUNNER_TEMP/release.pub"

      # A run that fails publishes nothing, and leaves its records with its logs.
      - name: Upload the records
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: records
          if-no-files-found: error
          path: |
            dist/latest/records/
            dist/latest/evidence/
            dist/latest/report.html
            build/logs/

      - name: Remove the key
        if: ${{ always() }}
        run: rm -f "$RUNNER_TEMP/release.key"
