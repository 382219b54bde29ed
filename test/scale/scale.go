// Package scale holds what the simulated workers tell the test that runs them.
package scale

// Worker is how one of them is.
type Worker struct {
	// Tunnels counts those that are open, and APIServers those that its balancer finds healthy.
	Tunnels    int `json:"tunnels"`
	APIServers int `json:"apiServers"`
	// Watching names the control plane on which its watch is open, if any.
	Watching string `json:"watching"`
	// Waiting is what its graph waits for first.
	Waiting string `json:"waiting"`
}
