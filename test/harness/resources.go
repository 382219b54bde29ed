package harness

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/keelson-os/keelson/internal/machined/resources"
)

// TryGet returns the specs of a node's resources of one kind, by ID.
func TryGet[Spec any](c *Cluster, node, kind string) (map[string]Spec, error) {
	out, err := c.TryOsctl("get", kind, "-n", node, "-o", "json")
	if err != nil {
		return nil, err
	}
	specs := map[string]Spec{}
	for decoder := json.NewDecoder(strings.NewReader(out)); decoder.More(); {
		var resource struct {
			ID   string `json:"id"`
			Spec Spec   `json:"spec"`
		}
		if err := decoder.Decode(&resource); err != nil {
			return nil, fmt.Errorf("read the %s of %s: %w\n%s", kind, node, err, out)
		}
		specs[resource.ID] = resource.Spec
	}
	return specs, nil
}

// Get returns the specs of a node's resources of one kind, by ID.
func Get[Spec any](c *Cluster, node, kind string) map[string]Spec {
	c.t.Helper()
	specs, err := TryGet[Spec](c, node, kind)
	c.Must(err)
	return specs
}

// Services returns how a node's services are, by name.
func (c *Cluster) Services(node string) map[string]resources.Status {
	c.t.Helper()
	return Get[resources.Status](c, node, "services")
}

// PIDs returns the process IDs, as the node sees them, of the services that run.
func (c *Cluster) PIDs(node string) map[string]int {
	c.t.Helper()
	pids := map[string]int{}
	for name, service := range c.Services(node) {
		if service.PID != 0 {
			pids[name] = service.PID
		}
	}
	return pids
}

// WaitService waits until a service of a node passes the test.
func (c *Cluster) WaitService(node, service, what string, test func(resources.Status) bool) {
	c.t.Helper()
	c.Eventually(fmt.Sprintf("%s on %s %s", service, node, what), func() error {
		services, err := TryGet[resources.Status](c, node, "services")
		if err == nil && !test(services[service]) {
			return fmt.Errorf("it is %+v", services[service])
		}
		return err
	})
}
