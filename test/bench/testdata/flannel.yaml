apiVersion: v1
kind: ServiceAccount
metadata: {name: flannel, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: flannel}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flannel}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flannel}
subjects:
  - {kind: ServiceAccount, name: flannel, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: flannel, namespace: kube-system}
data:
  net-conf.json: '{"Network": "10.244.0.0/16", "EnableNFTables": true, "Backend": {"Type": "vxlan"}}'
  # By way of the Service, it would have to wait for kube-proxy.
  kubeconfig: |
    clusters:
      - name: own
        cluster: {server: "https://{{.Endpoint}}", certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
    users:
      - name: own
        user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}
    contexts:
      - name: own
        context: {cluster: own, user: own}
    current-context: own
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: flannel, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: flannel}
  template:
    metadata:
      labels: {app: flannel}
    spec:
      serviceAccountName: flannel
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      containers:
        - name: flannel
          image: keelson.invalid/flanneld:local
          args:
            - --kubeconfig=/etc/flannel/kubeconfig
            - --net-config=/etc/flannel/net-conf.json
            - --cni-config=/etc/cni/net.d/10-flannel.conflist
            - --node-name=$(NODE)
            - --node-ip=$(ADDRESS)
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          securityContext:
            capabilities: {add: [NET_ADMIN]}
          volumeMounts:
            - {name: config, mountPath: /etc/flannel}
            - {name: cni, mountPath: /etc/cni/net.d}
      volumes:
        - {name: config, configMap: {name: flannel}}
        - {name: cni, hostPath: {path: /etc/cni/net.d}}
