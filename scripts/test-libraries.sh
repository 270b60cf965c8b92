#!/bin/sh
# Lints, type-checks and tests the JVM library and the wheel, with this machine's binary.
set -eu
cd "$(dirname "$0")/.."
binary=$PWD/bin/platforms/$(go env GOOS)-$(go env GOARCH)/millrace
tools=$PWD/bin/python
# The flags are those of the other tests' build, whose cache this then shares.
go build -buildvcs=false -o "$binary" ./cmd/millrace

(
	[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
	PATH=$tools/bin:$PATH
	cd python
	pip install --quiet --no-compile --requirement requirements-dev.txt
	ruff check --no-cache --config pyproject.toml . ../interop/python/pump.py ../bench
	ruff format --no-cache --config pyproject.toml --check . ../interop/python/pump.py ../bench
	mypy --cache-dir "$tools/mypy"
	mypy --cache-dir "$tools/mypy" --ignore-missing-imports ../bench/*.py
	MILLRACE_VERSION=0 MILLRACE_BINARY=$binary pip install --quiet --no-build-isolation --force-reinstall .
	pytest -q -p no:cacheprovider tests
) &
python=$!

failed=0
MAVEN_OPTS='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' mvn --batch-mode --no-transfer-progress \
	--file jvm/millrace-test/pom.xml -DargLine=-XX:TieredStopAtLevel=1 checkstyle:check test || failed=1
wait $python || failed=1
exit $failed
