#!/bin/bash
# ownership.sh set-aside TREE ARCHIVE EPOCH, or restore TREE ARCHIVE COPY. See ownership.py.
set -eu -o pipefail
tree=$2 archive=$3
exact=(--numeric-owner --xattrs --xattrs-include='*')

special() {
    find . \( ! -uid 0 -o ! -gid 0 -o -perm /6000 -o ! -perm -u=r -o -type d ! -perm -u=rwx \) "$@" -print0
}

if [ "$1" = restore ]; then
    cp -al "$tree" "$4"
    tar -x -p "${exact[@]}" -f "$archive" -C "$4"
else
    cd "$tree"
    # /efi becomes a FAT file system, which has no owners.
    special ! -path ./efi ! -path './efi/*' | sort -z |
        tar -c "${exact[@]}" --mtime="@$4" --clamp-mtime -f "$archive" --no-recursion --null -T -
    special | xargs -0 -r chown -h 0:0
    special ! -type l | xargs -0 -r chmod u+rwX,ug-s
fi
