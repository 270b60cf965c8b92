#!/usr/bin/env bash
# Runs Kafka Streams' own integration tests, one class to a JVM.
#
#   jvm/streams-suite/run.sh [CLASS[.METHOD]...]
#
# BROKER    millrace, or kafka for the suite's own embedded brokers
# PROTOCOL  classic or streams: the group protocol of the tests that choose none
# JOBS      how many classes run at once
# LIMIT     how long one may take
# WORK      where the jars, logs and results go
# MILLRACE  the binary
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
broker=${BROKER:-millrace} protocol=${PROTOCOL:-classic}
work=${WORK:-$here/target} binary=${MILLRACE:-$here/../../bin/millrace}
out=$work/$broker-$protocol
mkdir -p "$out"

if [[ ! $work/jars -nt $here/pom.xml ]]; then
  rm -rf "$work/jars"
  mvn -q -B -f "$here/pom.xml" dependency:copy-dependencies -DoutputDirectory="$work/jars"
fi
javac -proc:none -cp "$work/jars/*" -d "$out/classes" "$here/RunClass.java"
case $broker in
  millrace)
    javac -proc:none -cp "$work/jars/*" -d "$out/classes" -sourcepath "$here/../millrace-test/src/main/java" "$here/EmbeddedKafkaCluster.java"
    ;;
  kafka) ;;
  *) echo "BROKER is $broker; it must be millrace or kafka" >&2 && exit 2 ;;
esac

if (($# == 0)); then
  # shellcheck disable=SC2046 # Names of classes have no spaces.
  set -- $(jar tf "$work"/jars/kafka-streams-integration-tests-*.jar |
    sed -nE 's|.*/integration/([A-Za-z0-9]*Test[A-Za-z]*)\.class$|\1|p' | grep -vE '^(Test|Abstract)|Data$' | sort)
fi

run_class() {
  local tmp=$out/$1.tmp began=$SECONDS
  mkdir -p "$tmp"
  timeout -k 5 "${LIMIT:-30m}" java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx2g -ea -Djava.io.tmpdir="$tmp" -Dmillrace.binary="$binary" \
    -cp "$out/classes:$work/jars/*" io.millrace.suite.RunClass "$1" "$protocol" "$out/$1.tsv" "$here/exceptions.tsv" >"$out/$1.log" 2>&1 ||
    printf 'failed\t%s.*\t\tits JVM ended with code %s\n' "$1" $? >>"$out/$1.tsv"
  rm -rf "$tmp"
  echo "$1: $(grep -c ^passed "$out/$1.tsv") passed, $(grep -c ^failed "$out/$1.tsv") failed, in $((SECONDS - began)) s"
}
export -f run_class
export out work binary here protocol
# shellcheck disable=SC2016 # The inner shell expands it.
printf '%s\n' "$@" | xargs -P "${JOBS:-2}" -n 1 bash -c 'run_class "$1"' -

cd "$out"
awk -F '\t' -v protocol="$protocol" -f "$here/judge.awk" "$here/exceptions.tsv" "${@/%/.tsv}"
