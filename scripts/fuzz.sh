#!/bin/sh
# Runs every fuzz test whose package and name match a pattern, JOBS of them at once.
#
#   [JOBS=2] scripts/fuzz.sh [DURATION [PATTERN]]
set -eu
cd "$(dirname "$0")/.."
export duration="${1:-10m}"

# shellcheck disable=SC2016 # The inner shell expands these.
git grep -oE '^func Fuzz\w+' -- '*_test.go' | sed -E 's|/[^/]*:func | |' | grep -E "${2:-.}" |
	xargs -L 1 -P "${JOBS:-2}" sh -c '
		if report=$(go test "./$0" -run "^$" -fuzz "^$1\$" -fuzztime "$duration" -fuzzminimizetime 5s -parallel 1 2>&1); then
			echo "ok   $0 $1 $(echo "$report" | grep -o "execs: [0-9]*" | tail -n 1)"
		else
			printf "FAIL %s %s\n%s\n" "$0" "$1" "$report"
			exit 1
		fi'
