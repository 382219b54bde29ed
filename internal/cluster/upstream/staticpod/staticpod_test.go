package staticpod

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatTheKubeletWouldOnlyLog(t *testing.T) {
	for more, want := range map[string]string{
		`"hostNetwork": true`: "<nil>",
		`"hostNetwrk": true`:  `unknown field "spec.hostNetwrk"`,
		`"initContainers": [{"name": "i", "image": "b", "securityContext": {"privileged": true}}]`: "<nil>",
		`"restartPolicy": "Perhaps"`:                             "spec.restartPolicy: Unsupported value",
		`"volumes": [{"name": "v", "configMap": {"name": "c"}}]`: "it refers to configmaps",
	} {
		manifest := `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "b"}], ` + more + `}}`
		if got := fmt.Sprint(check("n1", []byte(manifest))); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", more, got, want)
		}
	}
}
