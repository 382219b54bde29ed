package etcd

import (
	"context"
	"errors"
	"sync"
)

// configChange is the one reason for which a server without a member holds the key.
const configChange = "a change of its config"

// Turn takes the key for a change that may take the node's control plane down. It
// checks no quorum, as the node's member runs on, if it has one. The caller
// calls done once the node is back.
func (d *Disruptions) Turn(ctx context.Context, self string) (done func(), err error) {
	d.count(1)
	done = sync.OnceFunc(func() { d.count(-1) })
	// A full etcd cannot store the key, and may need this change to be mended.
	if err := d.take(ctx, self, configChange); err != nil && !errors.Is(err, errFull) {
		done()
		return nil, err
	}
	return done, nil
}
