# One host of a chain: loads the parcels of a stream, and passes the stream on as it arrives.
# Given: $sudo, $partial. chain.py holds the other half of the dialogue, and parcels.py the format.
umask 077
work=$(mktemp -d /dev/shm/glmctl-XXXXXXXX 2>/dev/null || mktemp -d) && cd "$work" || exit
trap 'rm -rf "$work"' EXIT
trap exit HUP PIPE TERM

# Leaves descriptor 6 open to the next host, or says in the file `why` what stands in the way.
link() {
    read -r user && read -r port && read -r host_key && read -r key || exit
    command -v ssh >/dev/null || { echo "the host before it has no ssh" >why; return 1; }
    [ "$(stat -f -c %T .)" = tmpfs ] || { echo "the host before it has no /dev/shm" >why; return 1; }
    printf %b "$key" >key
    echo "next $host_key" >known_hosts
    mkfifo onward answer
    {
        SSH_AUTH_SOCK= ssh -F /dev/null -T -i key -l "$user" -p "$port" -o BatchMode=yes \
            -o IdentitiesOnly=yes -o PreferredAuthentications=publickey -o LogLevel=error \
            -o StrictHostKeyChecking=yes -o HostKeyAlias=next -o CheckHostIP=no \
            -o UserKnownHostsFile="$work/known_hosts" -o GlobalKnownHostsFile=/dev/null \
            -o ConnectTimeout=4 -o ServerAliveInterval=5 -o ServerAliveCountMax=4 \
            -c aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,aes256-ctr \
            -- "$address" relay >answer && : >passed
        cat # the next host's end is not this one's
    } <onward >/dev/null 2>why &
    hop=$!
    exec 6>onward
    timeout 20 sh -c 'until [ "$line" = glmctl-ready ]; do read -r line || exit; done' <answer
    set -- $?
    rm key
    return "$1"
}

# After a failure it still reads, so that the hosts after this one are served.
load() {
    trap '' TERM # a layer that has arrived is kept
    if [ ! -e failed ]; then
        said=$($sudo docker load -q 2>&1)
        case $?:$said in
        [!0]* | *"Error unpacking"*) # the containerd store keeps such an image, and exits with 0
            [ -e failed ] || printf '%s\n' "$said" >failed
            $sudo docker rmi "$partial:$1" >/dev/null 2>&1
            ;;
        esac
    fi
    cat >/dev/null
}

copy() { dd bs=64K count="$1" iflag=count_bytes,fullblock status=none; }

unframe() {
    while read -r kind size; do
        case $kind in
        plain) copy "$size" ;;
        gzip) copy "$size" | gzip -d ;;
        end) return 0 ;;
        *) break ;;
        esac
    done
    return 1
}

# Loads $1 parcels. Each arrives while the one before is unpacked, and ends only after it.
take() {
    left=$1 earlier=
    while [ "$left" -gt 0 ] && read -r tag && rm -f parcel && mkfifo parcel; do
        load "$tag" <parcel 6>&- &
        exec 5>parcel
        unframe >&5 && left=$((left - 1))
        [ -z "$earlier" ] || wait "$earlier"
        head -c 1024 /dev/zero >&5 # the end of a tar archive
        exec 5>&-
        earlier=$!
    done
    [ -z "$earlier" ] || wait "$earlier"
    [ "$left" = 0 ]
}

read -r address || exit
if [ -n "$address" ] && link; then echo linked; else echo "unlinked $(tail -n 1 why 2>/dev/null)"; fi

read -r own shared inbox || exit
if [ -n "$inbox" ]; then
    # A sender that loses its power never closes the stream. glmctl then ends this input.
    exec 4<&0 <"$inbox"
    { read -r _ <&4; kill 0; } >/dev/null 2>&1 6>&- &
    watcher=$!
fi
echo open

if take "$own" && { [ "$shared" = 0 ] || tee onward | take "$shared"; }; then
    if [ -e failed ]; then cat failed >&2 && echo failed; else echo loaded; fi
fi
exec 6>&-
[ "$shared" = 0 ] || wait "$hop"
[ ! -e passed ] || echo passed
[ -z "$inbox" ] || kill "$watcher"
