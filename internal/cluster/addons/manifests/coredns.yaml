apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson:coredns
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson:coredns
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "keelson:coredns"}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: coredns}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coredns
  namespace: kube-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: coredns
  namespace: kube-system
data:
  Corefile: |
    .:53 {
        errors
        health {
            lameduck 2s
        }
        ready
        prometheus :9153
        reload
        loadbalance
        cache 30 {
            disable success cluster.local
            disable denial cluster.local
        }
        nodes
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
        }
        import /etc/node/*.conf
    }
    import /etc/coredns/*.server
  # Without a match, the import would log a warning at every look for changes.
  keelson.server: |
    # Zones of your own go in the ConfigMap coredns-custom.
---
# One on every node, asked by that node's pods: a node that dies, or that is
# behind NAT, then costs no other node a query.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: coredns
  namespace: kube-system
  labels: {k8s-app: kube-dns}
spec:
  selector:
    matchLabels: {k8s-app: kube-dns}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {k8s-app: kube-dns}
      annotations: {keelson/ca: "{{.Signer}}"}
    spec:
      serviceAccountName: coredns
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      tolerations:
        - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "53"}
      containers:
        - name: coredns
          image: "{{.Image}}"
          imagePullPolicy: Never
          command: [/kube, coredns, -conf, /etc/coredns/Corefile]
          env:
            - {name: GOGC, value: "50"}
          resources:
            requests: {cpu: 50m, memory: 32Mi}
          ports:
            - {name: dns, containerPort: 53, protocol: UDP}
            - {name: dns-tcp, containerPort: 53, protocol: TCP}
            - {name: metrics, containerPort: 9153, protocol: TCP}
          # Only this probe is frequent. Its success sets off the next one at once.
          startupProbe:
            httpGet: {path: /ready, port: 8181}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /ready, port: 8181}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: 8080}
            periodSeconds: 30
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: kube, mountPath: /kube, readOnly: true}
            - {name: config, mountPath: /etc/coredns, readOnly: true}
            - {name: node, mountPath: /etc/node, readOnly: true}
      volumes:
        - name: kube
          hostPath: {path: "{{.Kube}}", type: File}
        - name: config
          projected:
            sources:
              - configMap: {name: coredns}
              - configMap: {name: coredns-custom, optional: true}
        - name: node
          hostPath: {path: "{{.NodeDir}}", type: DirectoryOrCreate}
---
apiVersion: v1
kind: Service
metadata:
  name: kube-dns
  namespace: kube-system
  labels:
    k8s-app: kube-dns
    kubernetes.io/cluster-service: "true"
    kubernetes.io/name: CoreDNS
spec:
  selector: {k8s-app: kube-dns}
  clusterIP: "{{.Address}}"
  trafficDistribution: PreferSameNode
  ports:
    - {name: dns, port: 53, protocol: UDP}
    - {name: dns-tcp, port: 53, protocol: TCP}
    - {name: metrics, port: 9153, protocol: TCP}
