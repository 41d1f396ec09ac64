# Lets a chain's key in until standard input ends, which it also does when glmctl is killed.
# Given: $id, $key, $senders, $seconds, $dated. With no $key it only sweeps expired keys.
# The file may be one for all hosts, over NFS. So all want the same line, and take turns.
umask 077
trap '' HUP PIPE
export LC_ALL=C
unset TZ # sshd reads the expiry in the system's zone

# Prints the file less the lines that are due to go. Counts their bytes, and notes this key's line.
sift() {
    now=$(date +%s) dropped=0 present= line=
    [ -e "$file" ] || return 0
    while IFS= read -r line; do
        case $line in
        restrict,*" glmctl-chain-$id-until-"*) [ -n "$wanted" ] && present=yes ;;
        restrict,*" glmctl-chain-"*-until-*) ! [ "${line##*-}" -lt "$now" ] 2>/dev/null ;;
        esac && { printf '%s\n' "$line" || return; } || dropped=$((dropped + ${#line} + 1))
    done <"$file" && printf %s "$line"
}

is_settled() { sift >/dev/null && [ $dropped = 0 ] && [ -z "$wanted" -o -n "$present" ]; }

# The file is replaced whole, and only if every byte of it is accounted for.
rewrite() {
    [ -e "$file" ] || : >>"$file"
    [ -O "$file" ] && [ -w "$file" ] && [ "$(stat -c %h "$file")" = 1 ] &&
        sift >"$lock/kept" && cp -a "$file" "$lock/new" &&
        { [ -z "$wanted" -o -n "$present" ] || printf '%s\n' "$wanted"; } >"$lock/new" &&
        cat "$lock/kept" >>"$lock/new" &&
        [ $(($(wc -c <"$lock/kept") + dropped)) = $(($(wc -c <"$file"))) ] &&
        mv -f "$lock/new" "$file"
}

settle() {
    wanted=$1 lock=$file.glmctl-lock holder= waits=0
    until is_settled; do
        if mkdir "$lock" 2>/dev/null; then # atomic on NFS too
            rewrite
            set -- $?
            rm -rf "$lock"
            return "$1"
        fi
        seen=$(stat -c %y "$lock" 2>/dev/null)
        [ "$seen" = "$holder" ] && waits=$((waits + 1)) || holder=$seen waits=0
        [ -n "$seen" ] || [ $waits -lt 3 ] || return 1 # the folder cannot be written
        [ $waits -lt 100 ] || rm -rf "$lock" || return 1 # its holder died
        sleep 0.1
    done
}

[ -z "$key" ] || mkdir -p "$HOME/.ssh"
file=$(readlink -f "$HOME/.ssh/authorized_keys")
[ -n "$key" ] || { settle ''; exit; }

# All that the key can do is write into one pipe, while that is there.
until=$(($(date +%s) + seconds))
place=/tmp/glmctl-chain-$id-
folder=$place${SSH_CONNECTION##* }
command="d=$place\${SSH_CONNECTION##* }; [ \$(date +%s) -lt $until ] && [ -O \$d ] && [ -p \$d/in ]"
command="sh -c '$command && echo glmctl-ready && exec cat >\$d/in'"
expiry=${dated:+expiry-time=\"$(date -d "@$until" +%Y%m%d%H%M%S)\",}
options="restrict,from=\"$senders\",${expiry}command=\"$command\""

mkdir "$folder" || exit
trap 'true <>"$folder/in"; rm -rf "$folder"' EXIT # opening it frees whoever waits at one end
mkfifo "$folder/in" || exit
if ! settle "$options $key glmctl-chain-$id-until-$until"; then
    echo "its ~/.ssh/authorized_keys cannot be changed safely" >&2
    exit 1
fi
echo "${SSH_CONNECTION##* } $folder/in"
timeout "$seconds" cat >/dev/null
settle ''
