{{- $v := .Values -}}
{{- $name := include "millrace.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "millrace.labels" . | nindent 4 }}
spec:
  replicas: {{ $v.nodes }}
  serviceName: {{ $name }}-nodes
  # No node is ready before the others run. Updates still take one pod at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "millrace.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "millrace.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include (print .Template.BasePath "/settings.yaml") . | sha256sum }}
        {{- with $v.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      # A service named kafka-something would otherwise add KAFKA_ variables.
      enableServiceLinks: false
      # Five minutes for another replica to catch up, and five to hand the partitions over.
      terminationGracePeriodSeconds: 630
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with $v.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson $v.nodeSelector }}
      tolerations: {{ toJson $v.tolerations }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "millrace.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: millrace
          image: "{{ $v.image.repository }}:{{ $v.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args: [serve, --config, "/etc/millrace/$(POD).properties", --monitor, ":9081"]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if $v.racksFromZones }}
            - name: KAFKA_BROKER_RACK
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            {{- end }}
          ports:
            - {name: clients, containerPort: 9092}
            - {name: internal, containerPort: 9091}
            - {name: controller, containerPort: 9093}
            - {name: monitor, containerPort: 9081}
            {{- if $v.external.addresses }}
            - {name: external, containerPort: 9094}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz/in-sync, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # An update waits for the pods that it has replaced, but not for one that it has yet to reach.
            preStop:
              exec:
                command: [/millrace, health, stoppable, --address, "127.0.0.1:9081", --wait, 5m]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson $v.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/millrace, readOnly: true}
            {{- if $v.tls.secretName }}
            - {name: tls, mountPath: /etc/millrace-tls, readOnly: true}
            {{- end }}
            {{- if $v.sasl.secretName }}
            - {name: sasl, mountPath: /etc/millrace-sasl, readOnly: true}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: {{ $name }}}
        {{- with $v.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $v.sasl.secretName }}
        - name: sasl
          secret: {secretName: {{ quote . }}}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $v.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $v.storage.size }}}
