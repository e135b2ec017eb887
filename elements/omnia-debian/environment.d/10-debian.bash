# shellcheck shell=bash
export DISTRO_NAME=debian DIB_RELEASE=trixie DIB_INIT_SYSTEM=systemd
export DEBIAN_FRONTEND=noninteractive
