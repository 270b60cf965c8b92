#!/usr/bin/env bash
# Shows that the simulation can fail: plants each bug in turn, in an overlay, and looks for a
# seed that catches it.
#
#   scripts/planted-bugs.sh [SEEDS]
set -euo pipefail
cd "$(dirname "$0")/.."
seeds=${1:-400}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
missed=0

# plant NAME FILE SED_SCRIPT
plant() {
  sed -E "$3" "internal/$2" >"$work/planted.go"
  if cmp -s "internal/$2" "$work/planted.go"; then
    echo "cannot plant: $1; internal/$2 has changed"
    exit 2
  fi
  printf '{"Replace": {"%s": "%s"}}' "$PWD/internal/$2" "$work/planted.go" >"$work/overlay.json"
  go test -c -vet=off -overlay "$work/overlay.json" -o "$work/test" ./internal/node
  for ((seed = 1; seed <= seeds; seed += 10)); do
    if ! "$work/test" -test.run '^TestSimulation$' -first-seed "$seed" -seeds 10 >"$work/log" 2>&1; then
      echo "caught at $(grep -m 1 -oE 'seed=[0-9]+' "$work/log"): $1"
      grep -m 1 -E 'simulation_ledger_test.go|simulation_test.go:[0-9]+: (long|node|start)|^panic' "$work/log" | cut -c 1-200 || true
      return
    fi
  done
  echo "MISSED in $seeds seeds: $1"
  missed=1
}

plant "the journal skips its sync" storage/journal/files.go '/WriteAt\(r.data/,/^}/ s/return f.handle.Sync\(\)/return nil/'
plant "a lost directory leads as an empty log" replica/inventory.go 's/if v.saved\[id\] = reach; reach.End < 0 \{/if true {/'
plant "the high watermark waits for no follower" replica/isr.go 's/if f.end < lowest && /if false \&\& /'
plant "compaction drops tombstones that a replica lacks" storage/commitlog/cleaner.go 's/ && b.NextOffset\(\) <= c.floor//'
plant "a follower keeps records that its leader never had" replica/read.go 's/l != nil && end >= 0 && \(epoch < c.lastEpoch \|\| end < c.offset\)/l != nil \&\& end >= 0 \&\& o.End < c.offset/'
exit "$missed"
