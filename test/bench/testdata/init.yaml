# kubeadm's defaults, but for the images' names and what a machine in namespaces lacks.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens:
  - token: {{.Token}}
certificateKey: {{.CertificateKey}}
nodeRegistration:
  taints: []
  imagePullPolicy: Never
  ignorePreflightErrors: [all]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {{.Kubernetes}}
controlPlaneEndpoint: {{.Endpoint}}
imageRepository: keelson.invalid
networking:
  podSubnet: 10.244.0.0/16
etcd:
  local:
    imageTag: {{.Etcd}}
dns:
  imageTag: {{.CoreDNS}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%, imagefs.inodesFree: 0%}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
oomScoreAdj: 0
# At zero, kube-proxy leaves these settings of the host's kernel alone.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
