package rotate

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/internal/osctl/cli"
	"github.com/keelson-os/keelson/internal/osctl/reach"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

// ControlPlane is a node that rids the cluster's data of old keys.
type ControlPlane struct {
	Router   *reach.Router
	Node     string
	Progress *cli.Progress
}

func (p ControlPlane) call(ctx context.Context, doing string, call func(recoveryv1.RecoveryServiceClient) error) error {
	p.Progress.Step(p.Node, doing)
	waiting := func(why string) { p.Progress.Step(p.Node, doing+": "+why) }
	return reach.Named(p.Node, p.Router.Persist(ctx, p.Node, waiting, func(c *client.Client) error {
		return call(recoveryv1.NewRecoveryServiceClient(c.Conn()))
	}))
}

// Reencrypt returns once a whole pass has found every Secret encrypted with the named key.
func (p ControlPlane) Reencrypt(ctx context.Context, key string) error {
	return p.call(ctx, "encrypting Secrets with the current key", func(node recoveryv1.RecoveryServiceClient) error {
		// A second pass finds none, unless something keeps writing them with another key.
		const passes = 5
		for range passes {
			if reply, err := node.Reencrypt(ctx, &recoveryv1.ReencryptRequest{Key: key}); err != nil || reply.GetRewritten() == 0 {
				return err
			}
		}
		return fmt.Errorf("after %d passes there are still Secrets under another key; check that every control plane has its config (osctl apply-config), and run the command again", passes)
	})
}

// ForgetCAs has aggregated APIs stop trusting the CAs that the apiservers no longer do.
func (p ControlPlane) ForgetCAs(ctx context.Context) error {
	return p.call(ctx, "publishing the current CAs to aggregated APIs", func(node recoveryv1.RecoveryServiceClient) error {
		_, err := node.ForgetCAs(ctx, &recoveryv1.ForgetCAsRequest{})
		return err
	})
}
