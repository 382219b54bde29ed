# Every field of format version 1. Later releases must read this file as it is.
apiVersion: keelson/v1
kind: Cluster
name: lab
endpoint: k8s.example.com:6443
network:
  podCIDR: 10.42.0.0/16,fd00:42::/56
  serviceCIDR: 10.43.0.0/16,fd00:43::/112
  nodeSubnets: [192.0.2.0/24, "2001:db8::/64"]
  cni: wireguard
  kubeProxy: false
  tunnel: cluster
  tunnelEtcd: true
trust:
  id: 5f0c1b7e9a2d4c68
  machineCAs:
    - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGlZCXAB0QUBrH1UwL2422FCD2WPKSLMJuRtU2EZoxEm
  people:
    ada: {role: admin, key: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIP3uQw1AvVfe6sGGzZeQAz0PBvkJqIBufObnF6t8fVAp"}
    ci: {role: signer, key: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBsViDn4qjOeibtQsWA+kOxo4P1VZf4Qp8sycp/d9wcK"}
  imageKeys:
    - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGEF1sx2r0ADJelNWIzlEb5b/btztDfcUeykORfXpD49
defaults:
  sysctls:
    vm.max_map_count: 262144
  nameservers: [192.0.2.53]
  kubelet:
    config:
      maxPods: 200
      evictionHard: {memory.available: 200Mi}

nodes:
  # The first rack.
  cp1:
    address: 192.0.2.11   # by the door
    apiServer:
      args: {audit-log-maxage: 7}
    controllerManager:
      args: {node-monitor-grace-period: 30s}
    scheduler:
      args: {v: 2}
    etcd:
      args: {heartbeat-interval: 200}

  w1:
    address: w1.example.com
    roles: [worker]
    labels: {zone: a, example.com/firmware: 1.10}
    taints: {dedicated: "gpu:NoSchedule"}
    kubelet:
      args: {v: 3}
      config:
        evictionHard: {nodefs.available: 5%}

  # Behind NAT.
  w2:
    roles: [worker]
