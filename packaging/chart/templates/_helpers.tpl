{{/* Short enough for the suffixes of services, and for a StatefulSet's revision label. */}}
{{- define "millrace.name" -}}
{{- ternary .Release.Name (printf "%s-millrace" .Release.Name) (contains "millrace" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "millrace.selector" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "millrace.labels" -}}
{{ include "millrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* What follows a pod's name in its address. */}}
{{- define "millrace.domain" -}}
{{ include "millrace.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "millrace.protocol" -}}
{{ if .Values.sasl.secretName }}SASL_{{ end }}{{ if .Values.tls.secretName }}SSL{{ else }}PLAINTEXT{{ end }}
{{- end -}}

{{/* Refuses values that would be ignored, or would leave the cluster open. */}}
{{- define "millrace.check" -}}
{{- $v := .Values -}}
{{- if and $v.racksFromZones (semverCompare "<1.35.0-0" .Capabilities.KubeVersion.Version) -}}
  {{- fail "racksFromZones needs Kubernetes 1.35, which labels pods with their zones; upgrade, or turn it off" -}}
{{- end -}}
{{- if and (ne $v.tls.clientAuth "none") (not $v.tls.secretName) -}}
  {{- fail "tls.clientAuth needs TLS; set tls.secretName" -}}
{{- end -}}
{{- if and $v.superUsers (not (or $v.tls.secretName $v.sasl.secretName)) -}}
  {{- fail "superUsers turns ACLs on, but nobody can log in; set sasl.secretName or tls.secretName" -}}
{{- end -}}
{{- with $v.external.addresses -}}
  {{- if ne (len .) (int $v.nodes) -}}
    {{- fail (printf "external.addresses has %d addresses; give one for each of the %d nodes" (len .) (int $v.nodes)) -}}
  {{- end -}}
  {{- if not (or $v.external.allowInsecure (and $v.tls.secretName (or $v.sasl.secretName (eq $v.tls.clientAuth "required")))) -}}
    {{- fail "external clients need TLS and a login; set tls.secretName, and sasl.secretName or tls.clientAuth=required, or accept an open cluster with external.allowInsecure" -}}
  {{- end -}}
{{- end -}}
{{- end -}}
