apiVersion: v1
kind: ServiceAccount
metadata: {name: cni}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cni}
rules: [{apiGroups: [""], resources: [nodes], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cni}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cni}
subjects: [{kind: ServiceAccount, name: cni, namespace: {{ .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cni}
spec:
  selector: {matchLabels: {app: cni}}
  template:
    metadata: {labels: {app: cni}}
    spec:
      hostNetwork: true
      serviceAccountName: cni
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: {{ .Values.image }}
          command: [/cni-installer]
          env:
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.host }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.port }}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          volumeMounts: [{name: bin, mountPath: /host/bin}, {name: conf, mountPath: /host/net.d}]
      volumes:
        - {name: bin, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
        - {name: conf, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
---
# This hook can end only once the pod network works.
apiVersion: v1
kind: Pod
metadata:
  name: cni-check
  annotations: {helm.sh/hook: post-install}
spec:
  restartPolicy: Never
  serviceAccountName: cni
  containers: [{name: check, image: {{ .Values.image }}, command: [ip, address, show, eth0]}]
