// Command millrace is a Kafka-compatible broker built for Kafka Streams.
package main

import (
	"os"

	"github.com/millrace-io/millrace/internal/cli"
)

func main() { os.Exit(cli.Main()) }
