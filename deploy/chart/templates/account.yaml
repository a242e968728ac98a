# When it is stopped, the agent reads its DaemonSet to tell an uninstall from a restart.
{{ include "bailey.account" (dict "top" . "name" .Release.Name "verbs" "get") }}
