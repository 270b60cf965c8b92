{{- $name := include "millrace.name" . -}}
# Where clients in the cluster start.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "millrace.labels" . | nindent 4 }}
spec:
  selector: {{- include "millrace.selector" . | nindent 4 }}
  ports:
    - {name: clients, port: 9092, targetPort: clients}
---
# Each pod's name. A node must be reached in order to become ready, and may lead while it catches up.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-nodes
  labels: {{- include "millrace.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "millrace.selector" . | nindent 4 }}
  ports:
    - {name: clients, port: 9092}
    - {name: internal, port: 9091}
    - {name: controller, port: 9093}
    - {name: monitor, port: 9081}
{{- $external := .Values.external }}
{{- range $id, $address := $external.addresses }}
{{- $port := splitList ":" $address | last | atoi }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-{{ $id }}-external
  labels: {{- include "millrace.labels" $ | nindent 4 }}
  {{- if lt $id (len $external.annotations) }}
  annotations: {{ index $external.annotations $id | toJson }}
  {{- end }}
spec:
  type: {{ $external.type }}
  publishNotReadyAddresses: true
  selector:
    {{- include "millrace.selector" $ | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ $name }}-{{ $id }}
  ports:
    - name: external
      port: {{ $port }}
      targetPort: external
      {{- if eq $external.type "NodePort" }}
      nodePort: {{ $port }}
      {{- end }}
{{- end }}
