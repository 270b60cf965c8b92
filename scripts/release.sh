#!/bin/sh
# Builds all that a release has into dist/, under one version, and publishes nothing.
#
#   scripts/release.sh [VERSION]
#
# The version is the commit's tag, or else 0.0.0. PLATFORMS names fewer than all four.
set -eu
cd "$(dirname "$0")/.."
version=${1:-$(git describe --tags --exact-match 2>/dev/null || echo 0.0.0)}
version=${version#v}
platforms=${PLATFORMS:-linux-amd64 linux-arm64 darwin-amd64 darwin-arm64}
fail() { echo "release: $*" >&2 && exit 1; }

# Maven, Python, Helm and image tags agree on little else.
echo "$version" | grep -Eqx '(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}(-rc[1-9][0-9]*)?' || fail "$version is not a version such as 1.2.3 or 1.2.3-rc1"
for program in go mvn python3 helm; do
	command -v $program >/dev/null || fail "$program is not on the PATH; install it"
done
export CGO_ENABLED=0

dist=$PWD/dist
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$dist"
mkdir "$dist"
python3 -m venv "$work/python"
"$work/python/bin/pip" install --quiet --constraint python/requirements-dev.txt hatchling

architectures=
for platform in $platforms; do
	os=${platform%-*} arch=${platform#*-} binary=$work/jar/$platform/millrace
	GOOS=$os GOARCH=$arch go build -trimpath -o "$binary" \
		-ldflags "-s -w -X github.com/millrace-io/millrace/internal/cli.version=$version" ./cmd/millrace

	name=millrace-$version-$platform
	mkdir -p "$work/$name/packaging"
	cp -R "$binary" LICENSE README.md docs "$work/$name"
	cp -R packaging/compose.yaml packaging/millrace.service packaging/monitoring "$work/$name/packaging"
	tar -C "$work" -czf "$dist/$name.tar.gz" "$name"

	(cd python && MILLRACE_VERSION=$version MILLRACE_BINARY=$binary "$work/python/bin/hatchling" build --target wheel --directory "$dist/python")

	if [ "$os" = linux ]; then
		GOOS=linux GOARCH=$arch go build -trimpath -ldflags '-s -w' -o "$work/image/$platform/shell" ./packaging/image/shell
		cp "$binary" "$work/image/$platform"
		architectures=${architectures:+$architectures,}$arch
	fi
done
# Windows is not released, but it must keep compiling.
[ -n "${PLATFORMS:-}" ] || GOOS=windows GOARCH=amd64 go build -trimpath -o /dev/null ./cmd/millrace

[ -z "$architectures" ] || go run ./packaging/image -version "$version" -arch "$architectures" -binaries "$work/image" -out "$dist"
mvn --batch-mode --quiet --file jvm/millrace-test/pom.xml -Drevision="$version" -Dbinaries="$work/jar" \
	-Dmaven.test.skip -Dmaven.install.skip -DaltDeploymentRepository="dist::file://$dist/maven" clean deploy
helm package packaging/chart --version "$version" --app-version "$version" --destination "$dist"

cd "$dist"
if command -v sha256sum >/dev/null; then set -- sha256sum; else set -- shasum -a 256; fi
find . -type f \( -name '*.tar*' -o -name '*.tgz' -o -name '*.whl' -o -name '*.jar' -o -name index.json \) | sort | xargs "$@" >"$work/sums"
mv "$work/sums" SHA256SUMS
cat SHA256SUMS
