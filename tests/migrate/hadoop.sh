#!/bin/sh
# A stand-in for `hadoop fs` over the folder $STORE, with the listings and the refusals of the real one.
echo "WARN util.NativeCodeLoader: Unable to load native-hadoop library" >&2
[ -z "$DOWN" ] || { echo "ls: Call From here to namenode:9000 failed on connection exception" >&2; exit 1; }
verb=$2; shift 2
[ "$1" != -p ] || { parents=-p; shift; }
for path; do :; done
here() { echo "$STORE/${1#*:/}"; }
fail() { echo "${verb#-}: \`$path': $1" >&2; exit 1; }
line() { stat -c "%A   3 me a group %s 2024-01-02 03:04 ${2}" "$1"; }
file=$(here "$path")
case $verb in
  -mkdir|-put|-mv) [ ! -e "$file" ] || fail "File exists"
    [ -n "$parents" ] || [ -d "${file%/*}" ] || fail "No such file or directory" ;;
  *) [ -e "$file" ] || fail "No such file or directory" ;;
esac
case $verb in
  -ls) if [ -f "$file" ]; then line "$file" "$path"; else
    echo "Found some items"; ls -A "$file" | while read -r name; do line "$file/$name" "$path/$name"; done; fi ;;
  -cat) cat "$file" ;;
  -mkdir) mkdir $parents "$file" ;;
  -put) cp "$1" "$file._COPYING_"
    case $path in *"${DIE_AT:-nowhere}") fail "Connection reset" ;; esac
    mv "$file._COPYING_" "$file" ;;
  -mv) mv "$(here "$1")" "$file" ;;
  -rmr) rm -r "$file" ;;
  *) fail "Unknown command" ;;
esac
