package localnet

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// StateDir returns the folder that holds the machines of the cluster whose
// cluster.yaml is in clusterDir.
func StateDir(clusterDir string) string { return filepath.Join(clusterDir, "machines") }

// StateFile returns the file that makes clusterDir a local cluster.
func StateFile(clusterDir string) string { return filepath.Join(StateDir(clusterDir), "state.json") }

// KubernetesURL returns the loopback URL that leads to any working apiserver
// of the local cluster in clusterDir. It reports false if there is no such cluster.
func KubernetesURL(clusterDir string) (url string, ok bool) {
	data, err := os.ReadFile(StateFile(clusterDir))
	if err != nil {
		return "", false
	}
	var state struct {
		APIPort uint16 `json:"apiPort"`
	}
	if json.Unmarshal(data, &state) != nil || state.APIPort == 0 {
		return "", false
	}
	return fmt.Sprintf("https://127.0.0.1:%d", state.APIPort), true
}
