# Three nodes for one machine, with no security.
#
#   docker load --input dist/millrace-VERSION-image-amd64.tar
#   MILLRACE_IMAGE=millrace:VERSION docker compose -f packaging/compose.yaml up --wait
#
# Clients use localhost:19092,localhost:29092,localhost:39092, and other containers of this
# file use node1:9091. The console is http://localhost:9080.
x-node: &node
  image: ${MILLRACE_IMAGE:?set it to the image, such as millrace:VERSION}
  command: [serve, --console, "0.0.0.0:9080", --console-public]
  read_only: true
  cap_drop: [ALL]
  restart: on-failure
  stop_grace_period: 5m30s

x-settings: &settings
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@node1:9093,2@node2:9093,3@node3:9093
  KAFKA_LISTENERS: INTERNAL://:9091,CLIENTS://:9092,CONTROLLER://:9093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CLIENTS:PLAINTEXT,CONTROLLER:PLAINTEXT

services:
  node1:
    <<: *node
    ports: ["127.0.0.1:19092:9092", "127.0.0.1:9080:9080"]
    volumes: ["data1:/data"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://node1:9091,CLIENTS://localhost:19092,CONTROLLER://node1:9093
  node2:
    <<: *node
    ports: ["127.0.0.1:29092:9092"]
    volumes: ["data2:/data"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://node2:9091,CLIENTS://localhost:29092,CONTROLLER://node2:9093
  node3:
    <<: *node
    ports: ["127.0.0.1:39092:9092"]
    volumes: ["data3:/data"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://node3:9091,CLIENTS://localhost:39092,CONTROLLER://node3:9093

volumes: {data1: {}, data2: {}, data3: {}}
