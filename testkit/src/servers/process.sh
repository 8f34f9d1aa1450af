# Usage: LOG SIGNAL PROGRAM [ARGUMENT...], in a new process group.
#
# Becomes the program, and leaves a watcher that signals the group once standard input closes.
# A group's id, unlike a process's, cannot be reused while the watcher is in it.
#
# Standard output is the pipe that keeps the folder. The program and its children inherit it as
# descriptor 9, so the folder is removed only after the last of them has ended.
log=$1 signal=$2
shift 2
exec 8<&0 9>&1 </dev/null >>"$log" 2>&1
(
    trap '' HUP
    read -r _ <&8
    kill -s CONT 0
    kill -s "$signal" 0
) &
exec "$@" 8<&-
