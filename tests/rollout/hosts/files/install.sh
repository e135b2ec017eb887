#!/bin/bash
# install.sh TREE DEBS: install DEBS/essential and DEBS/other into an empty TREE. Run it in private namespaces.
set -eu -o pipefail
tree=$1 debs=$2

for deb in "$debs"/essential/base-files.deb "$debs"/essential/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$tree"
done
mkdir -p "$tree/tmp/debs" "$tree/etc/postgresql-common"
mount --bind "$debs" "$tree/tmp/debs"
mount -t proc proc "$tree/proc"
mount -t tmpfs dev "$tree/dev"
mkdir -m 1777 "$tree/dev/shm"
for device in null zero random urandom; do
    touch "$tree/dev/$device"
    mount --bind "/dev/$device" "$tree/dev/$device"
done
ln -s /proc/self/fd "$tree/dev/fd"

chroot "$tree" bash -eu <<'INSIDE'
export DEBIAN_FRONTEND=noninteractive
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
printf 'path-exclude /usr/share/%s/*\n' doc man locale >/etc/dpkg/dpkg.cfg.d/small
echo force-unsafe-io >>/etc/dpkg/dpkg.cfg.d/small
touch /var/lib/dpkg/status
ln -s mawk /usr/bin/awk
cd /tmp/debs
dpkg --force-depends --install essential/base-passwd.deb </dev/null
dpkg --force-depends --unpack essential/*.deb </dev/null
rm /usr/bin/awk
dpkg --force-depends --configure mawk </dev/null
dpkg --configure --pending </dev/null
dpkg --force-depends --unpack other/*.deb </dev/null
dpkg --configure --pending </dev/null
# Each host enables only what its part needs.
rm /usr/sbin/policy-rc.d /etc/ssh/ssh_host_*
rm -r /etc/systemd/system/{multi-user,timers}.target.wants
systemctl enable ssh.service
INSIDE
