# What `make release` needs of a host, for hosts that are not Debian: make release CONTAINER=podman
ARG BASE_IMAGE=debian:13
FROM $BASE_IMAGE

WORKDIR /tmp/set-up
COPY host-packages/base.txt host-packages/release.txt scripts/common.bash scripts/install-host-packages ./
# The package lists stay: they tell the build which mirrors are Debian's.
RUN ./install-host-packages base.txt release.txt && apt-get clean && rm -rf /tmp/set-up
WORKDIR /
