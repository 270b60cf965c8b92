module github.com/millrace-io/millrace/examples

go 1.26.0

require (
	github.com/millrace-io/millrace/interop v0.0.0
	github.com/twmb/franz-go v1.22.4
)

require (
	github.com/klauspost/compress v1.20.5 // indirect
	github.com/pierrec/lz4/v4 v4.1.34 // indirect
	github.com/twmb/franz-go/pkg/kadm v1.20.1 // indirect
	github.com/twmb/franz-go/pkg/kmsg v1.15.2 // indirect
	golang.org/x/sys v0.51.0 // indirect
)

replace (
	github.com/millrace-io/millrace => ../
	github.com/millrace-io/millrace/interop => ../interop
)
