# The private engine's start, inside its own mount and PID namespaces. Arguments go to dockerd.
set -eu

# A fresh /run hides the machine's own containerd, and with it a resolver's file that builds need.
resolver=$(readlink -m /etc/resolv.conf)
servers=$(cat "$resolver" 2>/dev/null || true)
mount -t tmpfs -o mode=755 tmpfs /run
case $resolver in /run/*) mkdir -p "${resolver%/*}" && echo "$servers" >"$resolver" ;; esac

# dockerd would read the machine's settings there, and write a key of its own.
[ ! -d /etc/docker ] || mount -t tmpfs tmpfs /etc/docker

# Version 1: mounted afresh in a cgroup namespace, so that containers stay below the caller's group.
if [ ! -f /sys/fs/cgroup/cgroup.controllers ]; then
    mounts=$(awk '$3 ~ /^cgroup2?$/ {print $2, $3, $4}' /proc/mounts)
    echo "$mounts" | while read -r folder type options; do
        umount "$folder"
        mount -t "$type" -o "$(echo "$options" | sed 's/,release_agent=[^,]*//')" "$type" "$folder"
    done
fi

exec dockerd "$@"
