# Nodes are named one by one. With the group, a removed node could renew its
# certificate for ever.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keelson:node-certificates
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:certificates.k8s.io:certificatesigningrequests:selfnodeclient"}
subjects: [
{{- range .}}
  {apiGroup: rbac.authorization.k8s.io, kind: User, name: {{printf "system:node:%s" . | printf "%q"}}},
{{- end}}
  ]
