package console

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

type screen struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(p)
}

func (s *screen) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func TestPrintsEachThingOnce(t *testing.T) {
	blocked := func(name string) graph.Controller {
		return graph.Controller{Name: name, Inputs: graph.Kinds{resources.ClaimCode}, Reconcile: func(_ context.Context, tx *graph.Tx) error {
			if _, blank := resources.ClaimCode.Get(tx); blank {
				return wait.For("a\x1bconfig")
			}
			return nil
		}}
	}
	var out screen
	source, do := graphtest.Source(resources.ClaimCode)
	g, _ := graphtest.Run(t, append(Controllers(&out), source, blocked("one"), blocked("two"))...)
	code := identity.NewClaimCode()
	do(func(tx *graph.Tx) { resources.ClaimCode.Set(tx, code) })
	graphtest.Await(t, g, "the wait", func() bool { return strings.Contains(out.String(), "waiting for a config") })
	do(resources.ClaimCode.Delete)
	graphtest.Await(t, g, "the end", func() bool { return strings.HasSuffix(out.String(), "waiting for nothing\n") })
	for _, want := range []string{"version v", "claim code: " + code.String() + "\n", "waiting for a config\n"} {
		if strings.Count(out.String(), want) != 1 {
			t.Errorf("want %q once in:\n%s", want, &out)
		}
	}
}
