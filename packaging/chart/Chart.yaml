apiVersion: v2
name: millrace
description: A Kafka-compatible broker built for Kafka Streams
type: application
kubeVersion: ">=1.25.0-0"
# make release sets both.
version: 0.0.0
appVersion: 0.0.0
