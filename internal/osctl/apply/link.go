package apply

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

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
	// at is when the look began.
	at time.Time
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

	// wanted are the settings that the node is to get, if any. confirms allows confirming their trial.
	wanted   *document.Settings
	confirms bool
	// direct is set if the node answered at its own address before a trial.
	direct    bool
	confirmed time.Time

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

func (l *link) look(ctx context.Context) (s sight) {
	defer func(began time.Time) { s.at = began }(time.Now())
	status, err := l.probe.Status(ctx)
	if errors.Is(err, client.ErrBlank) {
		l.have = nil
		err = l.claim(ctx)
		return sight{blank: err == nil, err: err}
	}
	reach.Close(l.claimant)
	l.claimant = nil
	if err == nil {
		err = l.refresh(ctx, status)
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

// refresh reads the node's config if status shows that it has changed.
func (l *link) refresh(ctx context.Context, status *machinev1.StatusResponse) (err error) {
	if l.have != nil && l.instance == status.GetInstanceId() && l.have.highest() >= status.GetGeneration() && proto.Equal(l.have.state, status.GetConfig()) {
		return l.confirm(ctx)
	}
	l.instance = status.GetInstanceId()
	if l.have, err = readConfig(ctx, l.probe.Client()); err != nil {
		return err
	}
	if l.wanted != nil && l.have.state != nil {
		// A damaged history must not bar the change that replaces it.
		if l.have.history, err = ReadHistory(ctx, l.probe.Client()); reach.Lost(err) {
			return err
		}
	}
	return l.confirm(ctx)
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
	have := &held{
		trust: trust, settings: settings, secretsGeneration: response.GetSecretsGeneration(), secretsDigest: response.GetSecretsDigest(),
		older: !response.GetRecovers(), signer: trust.SettingsSigner(response.GetSettings()), state: response.GetState(),
	}
	if pending, err := document.Peek[document.Settings](response.GetPending()); err == nil {
		have.pending = &pending
	}
	return have, nil
}

// deliver sends the requests in turn, and returns the last answer.
func (l *link) deliver(ctx context.Context, requests ...*machinev1.ApplyConfigRequest) (response *machinev1.ApplyConfigResponse, err error) {
	for _, request := range requests {
		if response, err = l.deliverOne(ctx, request); err != nil {
			break
		}
	}
	return response, err
}

// deliverOne uses the connection that the last look made.
func (l *link) deliverOne(ctx context.Context, request *machinev1.ApplyConfigRequest) (*machinev1.ApplyConfigResponse, error) {
	c, claiming := l.probe.Client(), l.claimant != nil
	if claiming {
		c = l.claimant
		defer l.close()
	}
	if c == nil {
		return nil, errors.New("the connection to the node was lost")
	}
	l.have = nil
	limit := deliverTimeout
	if request.GetConfirmSeconds() > 0 && !request.GetDryRun() {
		l.noteRoute(ctx)
		limit = tryDeliverTimeout
		defer reach.Sleep(ctx, switchPause)
		defer l.close()
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	response, err := c.ApplyConfig(ctx, request)
	if reach.Lost(err) {
		// The next look would wait for an answer on this connection too.
		l.close()
	}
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
