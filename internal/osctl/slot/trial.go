package slot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/internal/artifact"
	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
	"github.com/keelson-os/keelson/pkg/machinery/client"
)

const (
	activateTimeout = 2 * time.Minute
	// reasonPatience lets a node that has just fallen back read why it did.
	reasonPatience = 30 * time.Second
)

// ErrFellBack means that a node runs its old image again.
var ErrFellBack = errors.New("did not keep the image")

// Activate has a node reboot into the image in its idle slot.
func Activate(ctx context.Context, c *client.Client, request *upgradev1.ActivateRequest) error {
	ctx, cancel := context.WithTimeout(ctx, activateTimeout)
	defer cancel()
	_, err := upgradev1.NewUpgradeServiceClient(c.Conn()).Activate(ctx, request)
	return err
}

// Trial follows a node from Activate to the verdict on its image.
type Trial struct {
	Release artifact.Release
	// LeftBoot is the boot in which it was activated, if that is known.
	LeftBoot string

	back time.Time
}

// Judge takes the node's next status. The error matches ErrFellBack.
func (t *Trial) Judge(status *machinev1.StatusResponse) (passed bool, err error) {
	switch {
	case status == nil || status.GetOnTrial():
		return false, nil
	case status.GetRootHash() == t.Release.RootHash:
		return true, nil
	case status.GetBootId() == t.LeftBoot:
		return false, nil
	case t.back.IsZero():
		t.back = time.Now()
	}
	if status.GetUpgradeFailure() == "" && !status.GetReady() && time.Since(t.back) < reasonPatience {
		return false, nil
	}
	return false, fmt.Errorf("%w %s, and runs %s again: %s", ErrFellBack, t.Release.Version, status.GetVersion(),
		cmp.Or(status.GetUpgradeFailure(), "it went down before the image was tried"))
}
