package recovery

import (
	"errors"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/cluster/etcd"
	"github.com/keelson-os/keelson/internal/machined/graph"
	recoveryv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/recovery/v1"
)

// Server implements recoveryv1.RecoveryServiceServer. The API's guard has checked the caller.
type Server struct {
	recoveryv1.UnimplementedRecoveryServiceServer

	Graph *graph.Graph
	Etcd  *etcd.Clients

	// keeping and seeding each guard a draft file.
	keeping, seeding sync.Mutex
	// wake has the schedule looked at again.
	wake atomic.Pointer[func()]
}

// refusal passes on an error that is in words for people.
func refusal(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Error(codes.FailedPrecondition, err.Error())
}

// notYet is a refusal that a later call may not meet.
func notYet(why string) error { return status.Error(codes.Unavailable, why) }

var errNoMember = errors.New("this node has no etcd member that answers; see osctl status, or ask another etcd node")
