{{- if not .Values.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  {{- include "bailey.metadata" . | nindent 2 }}
data:
  namespaces.yaml: |
    {{- toYaml (.Values.namespaces | default dict) | nindent 4 }}
  {{- range $name, $policy := .Values.policies }}
  {{ $name }}.yaml: |
    {{- (kindIs "string" $policy | ternary $policy (toYaml $policy)) | trim | nindent 4 }}
  {{- end }}
{{- end }}
