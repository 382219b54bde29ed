package upgrade

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/document"
)

func TestNodeThatWasNotReadyMustKeepWhatWorked(t *testing.T) {
	g := serve(t, newFolder(t), one, &document.Config{}, true).graph
	for _, c := range []struct {
		before Health
		want   []string
	}{
		{healthOf(g), nil},
		{Health{Services: []string{resources.Etcd}}, []string{"etcd to become healthy"}},
		{Health{NodeReady: true}, []string{"the Node to become Ready"}},
		{strictest, []string{"the kubelet"}},
	} {
		if got := lacks(g, c.before); !slices.Equal(got, c.want) {
			t.Errorf("after %+v the node lacks %q, want %q", c.before, got, c.want)
		}
	}
}
