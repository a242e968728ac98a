{{- if .Values.gvisor.enabled }}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ .Values.gvisor.className }}
handler: {{ .Values.gvisor.handler }}
{{- end }}
