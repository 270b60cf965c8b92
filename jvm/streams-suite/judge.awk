# Counts outcomes, and fails if a test failed that the first file does not excuse.
FILENAME == ARGV[1] {
  if ($1 == protocol || $1 == "both") excused[$2] = 1
  next
}
$1 == "failed" {
  if ($4 ~ /not supported with the STREAMS protocol|Streams rebalance protocol does not support/) $1 = "refused"
  else if ($2 in excused) $1 = "excused"
  else print "FAILED " $2 " " $3 ": " $4
}
{ count[$1]++ }
END {
  printf "%d passed, %d failed, %d failed as listed, %d refused by the client, %d skipped by the suite\n",
    count["passed"], count["failed"], count["excused"], count["refused"], count["skipped"]
  exit count["failed"] > 0 || count["passed"] == 0
}
