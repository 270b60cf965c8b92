#!/bin/sh
# Builds static archives for Linux and macOS into dist/, with their checksums.
#
#   scripts/release.sh [VERSION]
set -eu
cd "$(dirname "$0")/.."
version=${1:-$(git describe --tags --always --dirty)}
export CGO_ENABLED=0

rm -rf dist
for target in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64; do
	name=millrace-$version-${target%/*}-${target#*/}
	GOOS=${target%/*} GOARCH=${target#*/} go build -trimpath -o "dist/$name/millrace" \
		-ldflags "-s -w -X github.com/millrace-io/millrace/internal/cli.version=$version" ./cmd/millrace
	cp -R LICENSE README.md docs packaging "dist/$name"
	tar -C dist -czf "dist/$name.tar.gz" "$name"
	rm -r "dist/$name"
done
# Windows is not released, but it must keep compiling.
GOOS=windows GOARCH=amd64 go build -trimpath -o /dev/null ./cmd/millrace

cd dist
if command -v sha256sum >/dev/null; then sha256sum ./*.tar.gz; else shasum -a 256 ./*.tar.gz; fi >SHA256SUMS
cat SHA256SUMS
