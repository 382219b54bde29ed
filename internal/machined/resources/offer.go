package resources

import "github.com/keelson-os/keelson/internal/machined/graph"

// OfferStatus is what the NoCloud and config-drive volumes hold for a blank node.
type OfferStatus struct {
	// Bundle has not been checked. Source says where it lies, as in "sr0".
	Bundle []byte
	Source string
	// Problem is why there is no Bundle. It is a clause, and quotes no user-data.
	Problem string
}

// Offer exists while the node is blank and has such a volume.
var Offer = graph.Kind[OfferStatus]{Name: "offers", Sensitive: true}
