package reach

import (
	"context"

	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// DialDirect is Dial without the help of a control plane.
func (r *Router) DialDirect(ctx context.Context, node string) (*client.Client, error) {
	if r.Address(node) == "" {
		return nil, noRoute("it has no address")
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return r.direct(ctx, node)
}
