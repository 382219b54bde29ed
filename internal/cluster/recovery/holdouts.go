package recovery

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
)

// accessVolumes matches the volumes in which the kubelet gives pods a token and the cluster's CAs.
const accessVolumes = "/var/lib/kubelet/pods/*/volumes/kubernetes.io~projected/kube-api-access-*"

// Holdouts implements recoveryv1.RecoveryServiceServer.
func (s *Server) Holdouts(_ context.Context, request *recoveryv1.HoldoutsRequest) (*recoveryv1.HoldoutsResponse, error) {
	pods, err := holdouts(accessVolumes, request.GetCa(), request.GetTokenKeyId())
	return &recoveryv1.HoldoutsResponse{Pods: pods}, refusal(err)
}

func holdouts(pattern, ca, keyID string) (pods []string, err error) {
	volumes, err := filepath.Glob(pattern)
	for _, volume := range volumes {
		token, errToken := os.ReadFile(filepath.Join(volume, "token"))
		trusted, errCA := os.ReadFile(filepath.Join(volume, "ca.crt"))
		// A volume that is not whole belongs to a pod that is just starting or ending.
		if errToken != nil || errCA != nil {
			continue
		}
		if signedBy, pod := describeToken(string(token)); (keyID != "" && signedBy != keyID) || !strings.Contains(string(trusted), ca) {
			pods = append(pods, pod)
		}
	}
	slices.Sort(pods)
	return pods, err
}

// describeToken verifies nothing.
func describeToken(token string) (keyID, pod string) {
	var fields struct {
		KeyID      string `json:"kid"`
		Kubernetes struct {
			Namespace string `json:"namespace"`
			Pod       struct {
				Name string `json:"name"`
			} `json:"pod"`
		} `json:"kubernetes.io"`
	}
	// The header and the claims share no field, and the signature is no JSON.
	for part := range strings.SplitSeq(token, ".") {
		if data, err := base64.RawURLEncoding.DecodeString(part); err == nil {
			_ = json.Unmarshal(data, &fields)
		}
	}
	return fields.KeyID, fields.Kubernetes.Namespace + "/" + fields.Kubernetes.Pod.Name
}
