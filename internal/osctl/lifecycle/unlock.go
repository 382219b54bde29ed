package lifecycle

import (
	"context"
	"errors"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// Unlock sends each locked node its recovery key. It does not wait until one is
// ready, which may take all the others.
func (o *Operator) Unlock(ctx context.Context, nodes []string) error {
	var errs []error
	for _, node := range nodes {
		errs = append(errs, o.inTurn([]string{node}, func(node string) (string, error) { return o.unlock(ctx, node) }))
	}
	return errors.Join(errs...)
}

func (o *Operator) unlock(ctx context.Context, node string) (string, error) {
	c, err := o.Router.Connect(ctx, node)
	if reach.Close(c); err == nil || errors.Is(err, client.ErrBlank) {
		return "not locked", nil
	} else if !errors.Is(err, client.ErrLocked) {
		return "", err
	}
	key, err := o.Project.DiskKey(node)
	if err != nil {
		return "", err
	}
	if c, err = o.Router.DialLocked(ctx, node); err != nil {
		return "", err
	}
	defer reach.Close(c)
	reply, err := c.Unlock(ctx, &machinev1.UnlockRequest{Key: key})
	if err != nil && !reach.Lost(err) {
		return "", err
	}
	result := "unlocked"
	if reply.GetWarning() != "" {
		result += ", but " + reply.GetWarning()
	}
	return result, o.Router.Await(ctx, node, func(_ *machinev1.StatusResponse, err error) (bool, error) {
		return err == nil || errors.Is(err, client.ErrBlank), nil
	})
}
