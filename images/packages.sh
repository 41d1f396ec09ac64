# Sourced by every build step: `add_packages NAME...` on any Debian- or RHEL-family base.
# Mirrors, proxies and the CA are read from $BUILD and never written into the image.

has() { command -v "$1" >/dev/null 2>&1; }

die() { echo "$*" >&2; exit 1; }

for MANAGER in apt-get dnf microdnf yum ''; do
    if [ -z "$MANAGER" ] || has "$MANAGER"; then break; fi
done

# Copies the base's sources, with the distribution's archives swapped for the builder's mirrors.
prepare_apt() {
    mkdir -p "$BUILD/apt/sources.list.d" "$BUILD/apt/lists/partial" "$BUILD/apt/cache/archives/partial"
    for file in /etc/apt/sources.list /etc/apt/sources.list.d/*; do
        if [ -f "$file" ]; then sed -E -f "$BUILD/apt.sed" "$file" >"$BUILD${file#/etc}"; fi
    done
    cat >>"$BUILD/apt.conf" <<EOF
Dir::Etc::sourcelist "$BUILD/apt/sources.list";
Dir::Etc::sourceparts "$BUILD/apt/sources.list.d";
Dir::State::lists "$BUILD/apt/lists";
Dir::Cache "$BUILD/apt/cache";
Acquire::Retries "3";
Dpkg::Use-Pty "false";
Dpkg::Options { "--force-unsafe-io"; "--force-confold"; };
EOF
    # Vendor images often list a repository that is gone; the install decides whether it matters.
    apt-get -c "$BUILD/apt.conf" update || true
}

add_packages() {
    case $MANAGER in
    apt-get)
        [ -d "$BUILD/apt" ] || prepare_apt
        DEBIAN_FRONTEND=noninteractive \
            apt-get -c "$BUILD/apt.conf" install -y --no-install-recommends "$@"
        ;;
    dnf | yum)
        "$MANAGER" install -y --setopt=install_weak_deps=0 --setopt=skip_missing_names_on_install=0 \
            --setopt=cachedir="$BUILD/rpm" --setopt=logdir="$BUILD" --setopt=logfile="$BUILD/yum.log" \
            ${SSL_CERT_FILE:+--setopt=sslcacert="$SSL_CERT_FILE"} "$@"
        ;;
    microdnf)
        microdnf install -y --setopt=install_weak_deps=0 --setopt=cachedir="$BUILD/rpm" "$@"
        ;;
    *) die "the base lacks $*, and has none of apt-get, dnf, microdnf and yum to install them" ;;
    esac
}
