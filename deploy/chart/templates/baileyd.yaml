{{- with .Values.baileyd }}
{{- if .enabled }}
{{- $name := printf "%s-sandboxes" $.Release.Name }}
{{- $port := 8080 }}
{{- if not (or .tlsSecret .behindProxy) }}
  {{- fail "baileyd: keys would cross the cluster unencrypted; set tlsSecret, or behindProxy if a proxy or mesh ends TLS" }}
{{- end }}
{{- $replicas := list }}
{{- range until (int .replicas) }}
  {{- $replicas = append $replicas (printf "%s-%d.%s-replicas.%s.svc.%s:%d" $name . $name $.Release.Namespace ($.Values.clusterDomain | default "cluster.local") $port) }}
{{- end }}
{{- /* The name is not the node agent's, whose Service and monitor must not select these. */}}
{{- $selector := dict "app.kubernetes.io/name" "baileyd" "app.kubernetes.io/instance" $.Release.Name }}
{{- $labels := merge (dict) $selector ($.Values.labels | default dict) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
data:
  {{- range $key, $policy := .policies }}
  {{ $key }}.yaml: |
    {{- (kindIs "string" $policy | ternary $policy (toYaml $policy)) | trim | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  type: {{ .serviceType | default "ClusterIP" }}
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: {{ .tlsSecret | empty | ternary "http" "https" }}, port: {{ .tlsSecret | empty | ternary 80 443 }}, targetPort: api}
---
# Each replica's own name. It stays while the replica drains, and so is not ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-replicas
  namespace: {{ $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9464"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: api, port: {{ $port }}}
    - {name: metrics, port: 9464}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  replicas: {{ int .replicas }}
  serviceName: {{ $name }}-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add (int .drainSeconds) 60 }}
      nodeSelector: {{- toYaml (.nodeSelector | default dict) | nindent 8 }}
      tolerations: {{- toYaml (.tolerations | default list) | nindent 8 }}
      {{- with .affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $selector | nindent 14 }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: baileyd
          image: {{ .image.repository }}:{{ .image.tag | default $.Chart.AppVersion }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - --http=$(POD_IP):{{ $port }}
            - --metrics=$(POD_IP):9464
            - --keys=/etc/bailey/keys/keys
            - --state-dir=/var/lib/bailey/agent
            - --replicas={{ join "," $replicas }}
            - --replica=$(POD_NAME)
            - --drain={{ int .drainSeconds }}s
            {{- if .tlsSecret }}
            - --tls-cert=/etc/bailey/tls/tls.crt
            - --tls-key=/etc/bailey/tls/tls.key
            {{- else }}
            - --behind-proxy
            {{- end }}
            {{- range .args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with .env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: api, containerPort: {{ $port }}}
            - {name: metrics, containerPort: 9464}
          # The Service stops sending here a moment after the pod is told to stop.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml (.resources | default dict) | nindent 12 }}
          # It makes namespaces, mounts and cgroups, and loads the kernel programs.
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: policies, mountPath: /etc/bailey/policies, readOnly: true}
            - {name: keys, mountPath: /etc/bailey/keys, readOnly: true}
            {{- if .tlsSecret }}
            - {name: tls, mountPath: /etc/bailey/tls, readOnly: true}
            {{- end }}
            - {name: data, mountPath: /var/lib/bailey}
      volumes:
        - name: policies
          configMap: {name: {{ $name }}}
        - name: keys
          secret: {secretName: {{ .keysSecret }}, defaultMode: 256}
        {{- if .tlsSecret }}
        - name: tls
          secret: {secretName: {{ .tlsSecret }}, defaultMode: 256}
        {{- end }}
        {{- if not .storage }}
        - {name: data, emptyDir: {}}
        {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ .storage }}}
        {{- end }}
{{- end }}
{{- end }}
