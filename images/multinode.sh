# Adds what multi-node training needs and the base lacks. What the base has stays as it is,
# a vendor's own RDMA stack above all.

has_library() { ldconfig -p | grep -q "$1"; }
has_providers() { ls /etc/libibverbs.d/*.driver >/dev/null 2>&1; }
has_pdsh() { pdsh -V 2>&1 | grep -q '^rcmd modules:.*ssh'; }
has_python() { python3 -c 'import sys; sys.exit(sys.version_info < (3, 6))' 2>/dev/null; }

# need DEBIAN_PACKAGE RHEL_PACKAGE
need() { if [ "$MANAGER" = apt-get ]; then echo "$1"; else echo "$2"; fi; }

missing_packages() {
    has sshd || need openssh-server openssh-server
    has ssh || need openssh-client openssh-clients
    has_python || need python3 python3
    has hostname || need hostname hostname
    has pkill || need procps procps-ng
    has_library libibverbs.so.1 || need libibverbs1 libibverbs
    has_providers || need ibverbs-providers libibverbs
    has_library librdmacm.so.1 || need librdmacm1 librdmacm
    has_pdsh || need pdsh pdsh-rcmd-ssh
}

# RHEL's rebuilds carry a package that turns EPEL on; RHEL itself does not.
enable_epel() {
    add_packages epel-release ||
        rpm -U "https://dl.fedoraproject.org/pub/epel/epel-release-latest-$(rpm -E %rhel).noarch.rpm"
}

packages=$(missing_packages)
case $packages in
'') ;;
*pdsh-rcmd-ssh*) add_packages $packages || { enable_epel && add_packages $packages; } ;;
*) add_packages $packages ;;
esac || die "could not install:" $packages

packages=$(missing_packages)
[ -z "$packages" ] || die "still missing or too old after the install:" $packages
