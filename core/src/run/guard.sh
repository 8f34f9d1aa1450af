# Guards a process group for winddown. See child.rs.
trap 'again=y; echo T' TERM INT
trap '' HUP PIPE
echo
own=
while
    again=
    if read -r line; then
        case $line in -*) own=$line ;; *) own= && echo ;; esac
    else
        [ "$again" ]
    fi
do :; done
[ -z "$own" ] || kill -s KILL -- "$own" 2>/dev/null
kill -s KILL 0
