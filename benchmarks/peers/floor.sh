#!/bin/bash
# floor.sh IMAGE HOST...: the same cluster as `swarm up` makes, as fast as a script can make it.
# It checks nothing, works only on bare hosts, and has glmctl's tricks: no ingress network, a tag
# whose pull fails at once, and hosts that wait for nothing but the join token.
set -eu
image=$1 first=$2
shift
here=$(dirname "$0") pinned=localhost:1/peer:current

on() { ssh -F ssh_config "$@"; }
await() { for job; do wait "$job"; done; }

for host in "${@:2}"; do on "$host" true & done # connects while the swarm starts
rm -f key key.pub
ssh-keygen -q -t ed25519 -N '' -f key
read -r worker_token manager_token < <(on "$first" "
    docker swarm init --advertise-addr $first --dispatcher-heartbeat 2s | grep -o 'SWMTKN[^ ]*' >token
    echo y | docker network rm ingress >/dev/null &
    docker network create -d overlay --attachable --subnet 10.213.0.0/24 glm_multi_node >/dev/null &
    docker swarm join-token -q manager >>token
    wait; echo \$(cat token); rm token")
wait

run=$(printf '%q ' docker run -d --init --network glm_multi_node --shm-size 1g -v /shared:/shared \
    --restart unless-stopped -e "KEY=$(<key)" -e "PUBLIC_KEY=$(<key.pub)" \
    -e "CONTAINERS=$(seq -s ' ' -f 'worker-%g' $#)")
boot=$(printf '%q ' "$image" sh -c "$(<"$here/boot.sh")")
number=0 jobs=()
for host; do
    case $((++number)) in
    1) join="docker tag $image $pinned" ;;
    2 | 3) join="docker tag $image $pinned && docker swarm join --token $manager_token $first:2377" ;;
    *) join="docker swarm join --token $worker_token $first:2377" ;;
    esac
    on "$host" "$join && $run --name worker-$number $boot" &
    jobs+=($!)
done

on "$first" "docker service create -d --name supervisor --no-resolve-image --init \
    --network glm_multi_node --endpoint-mode dnsrr --constraint node.role==manager \
    --stop-grace-period 1s $pinned sleep infinity" &
await $! "${jobs[@]}"
on "$first" "docker exec -i worker-1 sh && timeout 90 sh -c '
    until docker service ps supervisor --format {{.CurrentState}} | grep -q ^Running; do
        sleep 0.1
    done'" <"$here/proof.sh"
