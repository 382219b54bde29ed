apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken:
    apiServerEndpoint: {{.Endpoint}}
    token: {{.Token}}
    unsafeSkipCAVerification: true
nodeRegistration:
  taints: []
  imagePullPolicy: Never
  ignorePreflightErrors: [all]
{{- if .ControlPlane}}
controlPlane:
  certificateKey: {{.CertificateKey}}
{{- end}}
