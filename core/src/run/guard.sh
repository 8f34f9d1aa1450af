# Guards a child's session for winddown. See guard.rs. $1 is the mark in the child's environment.
# Standard error is the worker's lock file, which must stay open and get no text.
exec 3>&2 2>/dev/null
trap 'again=y; echo T' TERM INT
trap '' HUP PIPE
echo
told='' sessions=''
while
    again=
    if read -r line; then
        told=y sessions=$line
        [ "$line" ] || echo
    else
        [ "$again" ]
    fi
do :; done

trap '' TERM INT
# Prints the ids of the processes whose file $1 matches $2.
having() {
    # shellcheck disable=SC2013 # These paths have no spaces.
    for file in $(grep -lsE "$2" /proc/[0-9]*/"$1"); do
        file=${file%/*}
        echo "${file#/proc/}"
    done
}
[ "$told" ] || sessions=$(having environ "WINDDOWN_GUARD=$1")
killed=' '
for session in $sessions; do
    kill -s KILL -- "-$session"
    # A member may start another before the signal reaches it.
    while
        again=
        for member in $(having stat "\) . [0-9]+ [0-9]+ $session [^)]*$"); do
            case $killed in *" $member "*) continue ;; esac
            kill -s KILL "$member"
            killed="$killed$member " again=y
        done
        [ "$again" ]
    do :; done
done
