# Every kind of setting that a node in namespaces can carry out. The test adds the issuer.
name: settings
defaults:
  labels: {zone: a}
  taints: {example.com/dedicated: PreferNoSchedule}
  apiServer:
    certificateNames: [k8s.example.com, "*.lab.example", 198.51.100.7]
    args: {admission-control-config-file: admission.yaml}
    files:
      admission.yaml: |
        apiVersion: apiserver.config.k8s.io/v1
        kind: AdmissionConfiguration
        plugins:
          - name: PodSecurity
            configuration:
              apiVersion: pod-security.admission.config.k8s.io/v1
              kind: PodSecurityConfiguration
              defaults: {enforce: baseline}
              exemptions: {namespaces: [kube-system]}
    auditPolicy:
      omitStages: [RequestReceived]
      rules:
        - level: RequestResponse
          verbs: [create]
          resources: [{resources: [secrets, configmaps]}]
  controllerManager:
    args: {cluster-signing-duration: 1h}
  scheduler:
    config:
      profiles: [{schedulerName: default-scheduler}, {schedulerName: second}]
  kubelet:
    config: {maxPods: 77, cpuManagerPolicy: static}
  kubeProxy:
    config: {metricsBindAddress: "0.0.0.0:10249"}
  etcd:
    args: {max-request-bytes: 200000}
  containerd:
    runtimes:
      apart:
        options: {Root: /run/apart}
    config:
      plugins:
        io.containerd.cri.v1.runtime: {enable_unprivileged_ports: false, enable_unprivileged_icmp: false}
  staticPods:
    web:
      spec:
        terminationGracePeriodSeconds: 1
        containers: [{name: main, image: "keelson.invalid/demo:local"}]
nodes:
  cp1: {address: cp1}
