# Every peer's last step, in its first container: 1 MiB to each container and back, over SSH.
head -c 1048576 /dev/urandom >/tmp/payload

reach() {
    # A new name takes a moment to spread through an overlay, and a minute if its gossip is lost.
    for _ in $(seq 700); do
        ssh -q -o ConnectTimeout=3 -o KexAlgorithms=curve25519-sha256@libssh.org "$1" cat \
            </tmp/payload | cmp -s - /tmp/payload && return
        sleep 0.2
    done
    return 1
}

started=
for container in $(cut -d' ' -f1 /workspace/hostfile.txt); do
    reach "$container" &
    started="$started $!"
done
for job in $started; do wait "$job" || exit 1; done
