#!/bin/bash
# Runs diskimage-builder's phases on a plain folder: run-elements.sh WORK DIB ELEMENT...
# The tree is left in WORK/mnt. disk-image-create runs the same functions, but then copies the
# tree to a loop device and out again, which costs more than our whole configuration stage.
# The caller provides private mount, PID, network and host-name namespaces.
# shellcheck disable=SC1091
set -eE
umask 022
hostname omnia-guest
# So that no hook can write the host's proxy or CAs into the disk.
unset {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY SSL_CERT_{FILE,DIR} {REQUESTS,CURL}_CA_BUNDLE

# diskimage-builder does not quote its paths, so it gets plain ones, the same in every build. They take
# the place of the host's /sys, which hooks should not see anyway.
mount -t tmpfs paths /sys
mkdir /sys/work /sys/dib
mount --bind "$1" /sys/work
mount --bind "$2" /sys/dib
cd /sys/work
export TMP_BUILD_DIR=/sys/work TMP_HOOKS_PATH=/sys/work/hooks _LIB=/sys/dib/lib
export OMNIA_INPUTS=/sys/work/inputs ELEMENTS_PATH=/sys/work/inputs/elements
export SKIP_BASE=1 IS_RAMDISK=0 ARCH=amd64
export DIB_DEBUG_TRACE=0 DIB_DEFAULT_INSTALLTYPE=package DIB_OFFLINE=1
shift 2

# Hooks call sudo. We are root already, and the real one would drop the build's environment.
mkdir "$TMP_BUILD_DIR/bin"
cat >"$TMP_BUILD_DIR/bin/sudo" <<'SUDO'
#!/bin/bash
[ "$1" = -E ] && shift
# A user namespace allows no forced unmount, and no remount that drops nodev or nosuid. Given the
# mount point alone, mount keeps those.
case "$*" in
"umount -f "*) set -- umount "${@:3}" ;;
"umount -fl "*) set -- umount -l "${@:3}" ;;
"mount -o remount,ro,bind "*) set -- "${@:1:3}" "${@: -1}" ;;
esac
exec env "$@"
SUDO
printf '#!/bin/bash\nexec %q "$@"\n' "$DIB_PYTHON_EXEC" >"$TMP_BUILD_DIR/bin/dib-python"
export DIB_PYTHON_EXEC=$TMP_BUILD_DIR/bin/dib-python
chmod +x "$TMP_BUILD_DIR"/bin/*
export PATH=$TMP_BUILD_DIR/bin:$PATH

_BASE_ELEMENT_DIR=$_LIB/../elements
source "$_LIB/die"
source "$_LIB/img-defaults"
source "$_LIB/common-functions"
source "$_LIB/img-functions"

# Replaces the library's version, which shows the host's disks and firmware to every hook.
mount_proc_dev_sys() {
    local root=${TMP_MOUNT_PATH:?} node
    mount -t proc proc "$root/proc"
    mount -t tmpfs -o mode=755 dev "$root/dev"
    for node in null zero full random urandom tty; do
        touch "$root/dev/$node"
        mount --bind "/dev/$node" "$root/dev/$node"
    done
    mkdir -m 1777 "$root/dev/shm"
    ln -s /proc/self/fd "$root/dev/fd"
    ln -s fd/0 "$root/dev/stdin"
    ln -s fd/1 "$root/dev/stdout"
    ln -s fd/2 "$root/dev/stderr"
}

arg_to_elements "$@"
create_base
run_d extra-data
run_d_in_target pre-install
run_d_in_target install
run_d_in_target post-install
run_d post-root
run_d pre-finalise
run_d_in_target finalise
finalise_base
