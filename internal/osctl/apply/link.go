package apply

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/osctl/reach"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
	"github.com/keelson-os/keelson/pkg/machinery/document"
	"github.com/keelson-os/keelson/pkg/machinery/identity"
)

// deliverTimeout allows for a slow disk.
const deliverTimeout = time.Minute

// sight is one look at a node.
type sight struct {
	// err is why nothing else is known. A blank node has none.
	err   error
	blank bool
	// status and have are set for a node that is configured.
	status *machinev1.StatusResponse
	have   *held
}

// finalError is a fault that another attempt would meet again.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

func isFinal(err error) bool { return errors.As(err, new(finalError)) }

// link is the connection to one node, through its change from blank to
// configured. One goroutine uses it.
type link struct {
	name   string
	router *reach.Router
	probe  *reach.Probe
	// mayClaim is false for a node that is only looked at.
	mayClaim bool
	// claims are the codes that the person typed.
	claims map[string]identity.ClaimCode

	claimant *client.Client
	have     *held
	// instance is the machined that have was read from.
	instance string
}

func (l *link) close() {
	l.probe.Close()
	reach.Close(l.claimant)
	l.claimant, l.have = nil, nil
}

func (l *link) look(ctx context.Context) sight {
	status, err := l.probe.Status(ctx)
	if errors.Is(err, client.ErrBlank) {
		l.have = nil
		err = l.claim(ctx)
		return sight{blank: err == nil, err: err}
	}
	reach.Close(l.claimant)
	l.claimant = nil
	if err == nil && (l.have == nil || l.have.settings.Generation < status.GetGeneration() || l.instance != status.GetInstanceId()) {
		l.have, err = readConfig(ctx, l.probe.Client())
		l.instance = status.GetInstanceId()
	}
	if reach.Refused(err) {
		err = finalError{err}
	}
	if err != nil {
		l.close()
		return sight{err: err}
	}
	return sight{status: status, have: l.have}
}

func (l *link) claim(ctx context.Context) (err error) {
	if !l.mayClaim || l.claimant != nil {
		return nil
	}
	l.claimant, err = l.router.Claim(ctx, l.name, l.claims)
	if errors.As(err, new(reach.NoCodeError)) {
		return finalError{err}
	}
	return err
}

func readConfig(ctx context.Context, c *client.Client) (*held, error) {
	ctx, cancel := context.WithTimeout(ctx, reach.QueryTimeout)
	defer cancel()
	response, err := c.GetConfig(ctx, &machinev1.GetConfigRequest{})
	if err != nil {
		return nil, err
	}
	if len(response.GetSettings()) == 0 {
		return nil, errors.New("the node is being reset")
	}
	// The node has proved who it is, and these only decide what to send back to the cluster.
	trust, trustErr := document.Peek[document.Trust](response.GetTrust())
	settings, settingsErr := document.Peek[document.Settings](response.GetSettings())
	if trustErr != nil || settingsErr != nil {
		return nil, finalError{errors.New("this osctl cannot read the node's config; use an osctl of the node's release")}
	}
	return &held{trust: trust, settings: settings, secretsGeneration: response.GetSecretsGeneration(), secretsDigest: response.GetSecretsDigest(), older: !response.GetRecovers()}, nil
}

// deliver sends documents over the connection that the last look made.
func (l *link) deliver(ctx context.Context, bundle document.Bundle, dryRun bool) (*machinev1.ApplyConfigResponse, error) {
	c, claiming := l.probe.Client(), l.claimant != nil
	if claiming {
		c = l.claimant
		defer l.close()
	}
	if c == nil {
		return nil, errors.New("the connection to the node was lost")
	}
	l.have = nil
	ctx, cancel := context.WithTimeout(ctx, deliverTimeout)
	defer cancel()
	response, err := c.ApplyConfig(ctx, &machinev1.ApplyConfigRequest{Trust: bundle.Trust, Secrets: bundle.Secrets, Settings: bundle.Settings, DryRun: dryRun})
	if err == nil || reach.Lost(err) || status.Code(err) == codes.Unavailable {
		return response, err
	}
	if claiming && l.claimedMeanwhile(ctx) {
		return nil, err
	}
	return nil, finalError{fmt.Errorf("refused: %w", err)}
}

// claimedMeanwhile tells a refusal of the documents from that of a claimant who
// came too late, as when the node has applied its seed by itself.
func (l *link) claimedMeanwhile(ctx context.Context) bool {
	_, err := l.probe.Status(ctx)
	return err == nil
}
