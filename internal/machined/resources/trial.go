package resources

import "github.com/keelson-os/keelson/internal/machined/graph"

// TrialStatus says whether the running image has yet to prove itself.
type TrialStatus struct {
	OnTrial bool `json:"onTrial"`
}

// Trial exists on every platform, from machined's first moments. Until it does,
// the node may be on trial.
var Trial = graph.Kind[TrialStatus]{Name: "trials", Awaited: "the state of the image's trial"}
