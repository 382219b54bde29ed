package upgrade

import (
	"context"
	"errors"
	"time"

	upgradev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/upgrade/v1"
)

// stallLimit keeps a sender that has stopped from holding the turn for ever.
const stallLimit = 2 * time.Minute

// transfer is the sender at the other end of a stream.
type transfer struct {
	ctx    context.Context
	stream upgradev1.UpgradeService_StageServer
	unread []byte
}

func (t *transfer) holds(offset int64) error {
	return t.stream.Send(&upgradev1.StageResponse{Offset: uint64(offset)})
}

// Read must not be called again after an error.
func (t *transfer) Read(p []byte) (int, error) {
	if len(t.unread) == 0 {
		var request *upgradev1.StageRequest
		received := make(chan error, 1)
		// Recv ends only with the call, and that has to end when ctx does.
		go func() {
			var err error
			request, err = t.stream.Recv()
			received <- err
		}()
		select {
		case <-t.ctx.Done():
			return 0, context.Cause(t.ctx)
		case <-time.After(stallLimit):
			return 0, errors.New("no data came for " + stallLimit.String())
		case err := <-received:
			if err != nil {
				return 0, err
			}
		}
		t.unread = request.GetData()
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}
