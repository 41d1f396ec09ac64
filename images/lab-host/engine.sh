#!/bin/sh
# lab-engine start|stop|restart: this host's `systemctl ... docker`.
set -eu

answers() { docker version >/dev/null 2>&1; }
runs() { [ -f /run/docker.pid ] && kill -0 "$(cat /run/docker.pid)" 2>/dev/null; }

start() {
    ! answers || return 0
    # `container` keeps dockerd from loading AppArmor profiles into the machine's kernel.
    container=docker setsid dockerd </dev/null >>/var/log/dockerd.log 2>&1 &
}

await() {
    until answers; do
        kill -0 $! 2>/dev/null || { tail -n 20 /var/log/dockerd.log >&2; exit 1; }
        sleep 0.1
    done
}

stop() {
    ! runs || kill "$(cat /run/docker.pid)"
    while runs; do sleep 0.1; done
}

case ${1:-} in
boot) start ;;
start) start; await ;;
stop) stop ;;
restart) stop; start; await ;;
*) echo "usage: lab-engine start|stop|restart" >&2; exit 2 ;;
esac
