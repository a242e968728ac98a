# It is headless, since each node has counts of its own.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-metrics
  {{- include "bailey.metadata" . | nindent 2 }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ .Values.metrics.port | quote }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "bailey.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}, targetPort: metrics}
