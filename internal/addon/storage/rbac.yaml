apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson:storage
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch, create]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], resourceNames: [keelson-local], verbs: [update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson:storage
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "keelson:storage"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: "keelson:addons"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keelson:storage-node
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson:storage-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "keelson:storage-node"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
