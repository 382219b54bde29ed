#!/bin/bash
# Boots one node in OUT/up, or wakes the one that is there, and runs a pod on it.
set -euo pipefail

out=$(cd "${1:?usage: hack/up.sh OUT [--isolated]}" && pwd)
shift
dir=$out/up
export PATH=$out/bin:$PATH OSCTL_CLUSTER=$dir/cluster.yaml KUBECONFIG=$dir/kubeconfig

# What the node was made with. Neither can change while it exists.
flags=$out/up.flags
image=$out/up.image

if [[ -e $OSCTL_CLUSTER ]]; then
	if [[ $* == *--isolated* ]] && ! grep -qs -e --isolated "$flags"; then
		echo "The node in $dir is not isolated. Remove it first: make down" >&2
		exit 1
	fi
	echo "Using the node in $dir." >&2
	cmp -s "$image" "$out/share/keelson/keelson-amd64.json" ||
		echo "It runs an earlier build. For this one: make down up" >&2
	if osctl cluster list | grep -E '^cp1 .* off( |$)' >/dev/null; then
		osctl cluster power cp1 on
	fi
	osctl apply-config --timeout 20m
else
	echo "$*" >"$flags"
	cp "$out/share/keelson/keelson-amd64.json" "$image"
	osctl cluster create "$dir" "$@" >/dev/null
fi

osctl images load "$out/share/keelson/demo-image.tar"
kubectl apply -f "$(dirname "$0")/demo.yaml"
kubectl rollout status deployment/demo --timeout 15m
echo
kubectl get nodes
echo
kubectl get pods

cat <<EOT

Keelson is up. To use it:

  export PATH=$(printf %q "$out/bin"):\$PATH
  export OSCTL_CLUSTER=$(printf %q "$OSCTL_CLUSTER")
  export KUBECONFIG=$(printf %q "$KUBECONFIG")
  osctl status
  kubectl port-forward service/demo 8080:80    # then open http://localhost:8080

To remove it: make down
EOT
