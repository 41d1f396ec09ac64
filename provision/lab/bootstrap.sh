# bootstrap.sh FOLDER RELEASE [MIRROR]: leaves FOLDER/base.tar, a minimal Debian that names no
# mirror or machine. Runs in a private mount namespace, since debootstrap mounts /proc and /sys.
set -eu
cd "$1"
release=$2
shift 2
export DPKG_FORCE=unsafe-io
debootstrap --variant=minbase "$release" tree "$@"

usual=$(sed -n 's/^DEF_MIRROR="\(.*\)"$/\1/p' "$(command -v debootstrap)")
[ -z "$usual" ] || echo "deb $usual $release main" >tree/etc/apt/sources.list
printf '#!/bin/sh\nexit 101\n' >tree/usr/sbin/policy-rc.d # installing a service does not start it
chmod 755 tree/usr/sbin/policy-rc.d
rm -rf tree/var/cache/apt/archives/*.deb tree/var/cache/apt/*.bin tree/var/lib/apt/lists/* \
    tree/var/log/bootstrap.log tree/etc/hostname tree/etc/resolv.conf tree/usr/share/locale/*

tar --create --file base.tar --numeric-owner --one-file-system --directory tree .
