# Flannel runs with the kubelet's credentials, and needs every node's range.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson:node-reader
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson:node-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "keelson:node-reader"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson:apiserver
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kubelet-api-admin"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "keelson:apiserver"}
---
# Kubernetes' own "view" includes ConfigMaps and pods' logs, which may hold secrets, and lacks Nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson:reader
rules:
  - apiGroups: [""]
    resources:
      [endpoints, events, limitranges, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods,
       replicationcontrollers, resourcequotas, serviceaccounts, services]
    verbs: [get, list, watch]
  - apiGroups: [apps, autoscaling, batch, discovery.k8s.io, events.k8s.io, metrics.k8s.io, networking.k8s.io, policy, storage.k8s.io]
    resources: ["*"]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson:reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "keelson:reader"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "keelson:readers"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "keelson:operators"}
---
# What it takes to drain a node and to restart a pod. Editing a workload would reach its Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson:operator
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson:operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "keelson:operator"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "keelson:operators"}
