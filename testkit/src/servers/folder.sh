# Makes a temporary folder, prints its path, and removes it once standard input closes.
trap '' HUP INT PIPE TERM
folder=$(mktemp -d "$1/winddown-XXXXXXXX") || exit
echo "$folder"
exec >/dev/null
read -r _
rm -rf "$folder"
