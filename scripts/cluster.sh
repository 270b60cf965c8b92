#!/bin/sh
# Runs three Millrace nodes on loopback until interrupted.
#
#   scripts/cluster.sh MILLRACE [DIRECTORY] [FIRST_PORT]
#
# DIRECTORY keeps each node's settings, data and log, so a second run resumes the
# same cluster. The nodes take nine ports from FIRST_PORT up.
set -eu

millrace=${1:?usage: scripts/cluster.sh MILLRACE [DIRECTORY] [FIRST_PORT]}
dir=${2:-millrace-cluster}
first=${3:-19092}

client() { echo "127.0.0.1:$((first + 2 * $1 - 2))"; }
controller() { echo "127.0.0.1:$((first + 2 * $1 - 1))"; }
console() { echo "127.0.0.1:$((first + 5 + $1))"; }

pids=
stop() {
	trap '' INT TERM
	for pid in $pids; do
		kill "$pid" 2>/dev/null || true
	done
	wait
}
trap stop EXIT
trap 'exit 0' INT TERM

mkdir -p "$dir"
for id in 1 2 3; do
	cat >"$dir/node-$id.properties" <<EOF
node.id=$id
log.dirs=$dir/data-$id
listeners=PLAINTEXT://$(client $id),CONTROLLER://$(controller $id)
controller.quorum.voters=1@$(controller 1),2@$(controller 2),3@$(controller 3)
EOF
	: >"$dir/node-$id.log"
	"$millrace" serve --config "$dir/node-$id.properties" --console "$(console $id)" >>"$dir/node-$id.log" 2>&1 &
	pids="$pids $!"
done

until [ "$(cat "$dir"/node-[123].log | grep -c 'millrace ready')" = 3 ]; do
	id=1
	for pid in $pids; do
		if ! kill -0 "$pid" 2>/dev/null; then
			echo "node $id did not start:" >&2
			cat "$dir/node-$id.log" >&2
			exit 1
		fi
		id=$((id + 1))
	done
	sleep 0.1
done

id=1
for pid in $pids; do
	echo "node $id: $(client $id), console http://$(console $id), process $pid, log in $dir/node-$id.log"
	id=$((id + 1))
done
echo "cluster ready: bootstrap.servers=$(client 1),$(client 2),$(client 3)"
wait
