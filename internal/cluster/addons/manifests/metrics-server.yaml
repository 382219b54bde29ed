# No name here is one of upstream's, so a metrics-server that the user installs shares only the APIService.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson:metrics-server
rules:
  - {apiGroups: [""], resources: [nodes/metrics], verbs: [get]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson:metrics-server
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "keelson:metrics-server"}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: keelson-metrics-server}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keelson:metrics-server
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: keelson-metrics-server}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson:metrics-reader
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [get, list, watch]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: keelson-metrics-server
  namespace: kube-system
---
apiVersion: v1
kind: Service
metadata:
  name: keelson-metrics-server
  namespace: kube-system
  labels: {k8s-app: keelson-metrics-server}
spec:
  selector: {k8s-app: keelson-metrics-server}
  ports:
    - {name: https, port: 443, targetPort: https}
---
# A default-deny policy would cut off a pod that stays ready, and so leave a dead APIService.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: keelson-metrics-server
  namespace: kube-system
spec:
  podSelector:
    matchLabels: {k8s-app: keelson-metrics-server}
  policyTypes: [Ingress, Egress]
  ingress: [{ports: [{port: 10250}]}]
  egress: [{}]
---
# One on each control plane: none has to move when a node dies or is drained, and
# each reaches the kubelets as its apiserver does, which includes those behind NAT.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: keelson-metrics-server
  namespace: kube-system
  labels: {k8s-app: keelson-metrics-server}
spec:
  selector:
    matchLabels: {k8s-app: keelson-metrics-server}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {k8s-app: keelson-metrics-server}
      annotations: {keelson/ca: "{{.Signer}}"}
    spec:
      serviceAccountName: keelson-metrics-server
      priorityClassName: system-cluster-critical
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      tolerations:
        - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: {{.User}}
        runAsGroup: {{.User}}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: metrics-server
          image: "{{.Image}}"
          imagePullPolicy: Never
          command:
            - /kube
            - metrics-server
            - --secure-port=10250
            - --tls-cert-file=/pki/metrics-server.pem
            - --tls-private-key-file=/pki/metrics-server.pem
            - --metric-resolution=15s
            - --kubelet-use-node-status-port
            - --kubelet-preferred-address-types=Hostname
            - --kubelet-tunnel=/egress/{{.Socket}}
          env:
            - {name: GOGC, value: "25"}
          resources:
            requests: {cpu: 50m, memory: 48Mi}
          ports:
            - {name: https, containerPort: 10250}
          startupProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 3
            timeoutSeconds: 10
            failureThreshold: 200
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 30
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kube, mountPath: /kube, readOnly: true}
            - {name: pki, mountPath: /pki, readOnly: true}
            - {name: egress, mountPath: /egress, readOnly: true}
      volumes:
        - name: kube
          hostPath: {path: "{{.Kube}}", type: File}
        - name: pki
          hostPath: {path: "{{.PKIDir}}", type: Directory}
        - name: egress
          hostPath: {path: "{{.EgressDir}}", type: Directory}
