# 1 or 3. Choose before the first install: the chart does not move data or votes.
nodes: 3

image:
  # Where you pushed dist/image.
  repository: millrace
  # The chart's version unless set.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Broker settings by Kafka's names, such as num.partitions: 4.
settings: {}

storage:
  size: 20Gi
  # The cluster's default unless set.
  className: ""

# Makes each node's zone its broker.rack. It needs Kubernetes 1.35, which labels pods with their zones.
racksFromZones: false

tls:
  # A secret with tls.key, tls.crt and ca.crt, as cert-manager writes. The certificate must be for
  # servers and clients, and name *.NAME-nodes.NAMESPACE.svc.CLUSTER_DOMAIN, the service NAME
  # and any external hosts.
  secretName: ""
  # Whether clients must show a certificate: none, requested or required. Nodes always must.
  clientAuth: none

sasl:
  # A secret whose jaas.conf has a KafkaServer section. Nodes log in with its username and password.
  secretName: ""
  mechanism: SCRAM-SHA-512

# Principals such as User:admin. Naming any turns ACLs on, and the nodes' own must be among them.
superUsers: []

# Clients outside Kubernetes reach each node through a service of its own, NAME-N-external.
external:
  # One host:port for each node, as clients are to dial it. The port is the service's, or its node port.
  addresses: []
  # LoadBalancer or NodePort.
  type: LoadBalancer
  # One set for each node, such as the name for external-dns.
  annotations: []
  # Allows external clients without both TLS and a login.
  allowInsecure: false

# Keeps other pods off the ports on which nodes call each other.
networkPolicy: true

clusterDomain: cluster.local
resources:
  requests: {cpu: 250m, memory: 1Gi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
