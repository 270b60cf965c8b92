{{- include "millrace.check" . -}}
{{- $v := .Values -}}
{{- $name := include "millrace.name" . -}}
{{- $domain := include "millrace.domain" . -}}

{{- $voters := list -}}
{{- range until (int $v.nodes) -}}
  {{- $voters = append $voters (printf "%d@%s-%d.%s:9093" . $name . $domain) -}}
{{- end -}}
{{- $ports := dict "CLIENTS" 9092 "INTERNAL" 9091 "CONTROLLER" 9093 -}}
{{- if $v.external.addresses }}{{ $_ := set $ports "EXTERNAL" 9094 }}{{ end -}}
{{- $listeners := list -}}
{{- $protocols := list -}}
{{- range keys $ports | sortAlpha -}}
  {{- $listeners = append $listeners (printf "%s://:%d" . (get $ports .)) -}}
  {{- $protocols = append $protocols (printf "%s:%s" . (include "millrace.protocol" $)) -}}
{{- end -}}

{{- $own := dict
  "listeners" (join "," $listeners)
  "listener.security.protocol.map" (join "," $protocols)
  "inter.broker.listener.name" "INTERNAL"
  "controller.listener.names" "CONTROLLER"
  "controller.quorum.voters" (join "," $voters) -}}
{{- if $v.tls.secretName -}}
  {{- $_ := set $own "ssl.keystore.location" "/etc/millrace-tls" -}}
  {{- $_ := set $own "ssl.truststore.location" "/etc/millrace-tls/ca.crt" -}}
  {{- $_ := set $own "listener.name.internal.ssl.client.auth" "required" -}}
  {{- $_ := set $own "listener.name.controller.ssl.client.auth" "required" -}}
  {{- $_ := set $own "listener.name.clients.ssl.client.auth" $v.tls.clientAuth -}}
  {{- if $v.external.addresses }}{{ $_ := set $own "listener.name.external.ssl.client.auth" $v.tls.clientAuth }}{{ end -}}
{{- end -}}
{{- if $v.sasl.secretName -}}
  {{- $_ := set $own "sasl.enabled.mechanisms" $v.sasl.mechanism -}}
  {{- $_ := set $own "java.security.auth.login.config" "/etc/millrace-sasl/jaas.conf" -}}
{{- end -}}
{{- if $v.superUsers -}}
  {{- $_ := set $own "authorizer.class.name" "org.apache.kafka.metadata.authorizer.StandardAuthorizer" -}}
  {{- $_ := set $own "super.users" (join ";" $v.superUsers) -}}
{{- end -}}
{{- $taken := concat (keys $own) (list "node.id" "broker.id" "advertised.listeners" "log.dir" "log.dirs" "process.roles" "ssl.client.auth") -}}
{{- if $v.racksFromZones }}{{ $taken = append $taken "broker.rack" }}{{ end -}}
{{- range keys $v.settings -}}
  {{- if has . $taken }}{{ fail (printf "the chart sets %s itself; remove it from settings" .) }}{{ end -}}
{{- end -}}

{{- /* The first pod waits for the others' volumes and images. */ -}}
{{- $all := mergeOverwrite (dict "initial.broker.registration.timeout.ms" "600000") $v.settings $own }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "millrace.labels" . | nindent 4 }}
data:
{{- range $id := until (int $v.nodes) }}
  {{- $host := printf "%s-%d.%s" $name $id $domain }}
  {{ $name }}-{{ $id }}.properties: |
    node.id={{ $id }}
    advertised.listeners=CLIENTS://{{ $host }}:9092,INTERNAL://{{ $host }}:9091,CONTROLLER://{{ $host }}:9093
      {{- with $v.external.addresses }},EXTERNAL://{{ index . $id }}{{ end }}
    {{- range $key, $value := $all }}
    {{- /* YAML's numbers are floats, which would be printed as 6.048e+08. */}}
    {{ $key }}={{ ternary (toString $value) (toJson $value) (kindIs "string" $value) | replace "\\" "\\\\" | replace "\n" "\\n" }}
    {{- end }}
{{- end }}
