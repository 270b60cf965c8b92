module github.com/millrace-io/millrace/bench

go 1.26.0

require (
	github.com/google/go-cmp v0.7.0
	github.com/millrace-io/millrace v0.0.0
	github.com/millrace-io/millrace/interop v0.0.0
	github.com/pierrec/lz4/v4 v4.1.34
	github.com/twmb/franz-go v1.22.4
	github.com/twmb/franz-go/pkg/kadm v1.20.1
	github.com/twmb/franz-go/pkg/kmsg v1.15.2
	golang.org/x/sys v0.51.0
)

require (
	github.com/klauspost/compress v1.20.5 // indirect
	golang.org/x/sync v0.25.0 // indirect
)

replace (
	github.com/millrace-io/millrace => ../
	github.com/millrace-io/millrace/interop => ../interop
)
