# Runs one build step as root, then deletes all that was sent with it. The layer is committed
# afterwards, so no mirror address, CA or wheel is ever part of one.
set -eu
BUILD=$(dirname "$0")
trap 'rm -rf "$BUILD"' EXIT
PATH=$PATH:/usr/sbin:/sbin
cd /

. "$BUILD/mirrors.env"
if [ -s "$BUILD/ca.pem" ]; then
    # The base may trust authorities of its own.
    cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \
        >>"$BUILD/ca.pem" 2>/dev/null || true
    for name in SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT; do
        export "$name=$BUILD/ca.pem"
    done
    echo "Acquire::https::CaInfo \"$BUILD/ca.pem\";" >>"$BUILD/apt.conf"
fi

. "$BUILD/packages.sh"
. "$BUILD/$1"

# Installing sshd makes host keys, which every container of the image would then share.
rm -f /etc/ssh/ssh_host_*
