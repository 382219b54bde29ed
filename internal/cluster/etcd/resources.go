package etcd

import (
	"fmt"
	"path/filepath"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// Seat is the node's place in etcd.
type Seat struct {
	// ID is zero for the founder until its member has run.
	ID uint64 `json:"id"`
	// Folder is named after the seat, so the data of an earlier one stays aside, untouched.
	Folder         string `json:"folder"`
	Founder        bool   `json:"founder,omitempty"`
	InitialCluster string `json:"initialCluster"`
	// Restored marks a founder that starts from a backup's or a survivor's data.
	Restored bool `json:"restored,omitempty"`
	// Voted is set once the member has been a healthy voter. From then on it
	// must never start without its log.
	Voted bool `json:"voted,omitempty"`
}

// Dir returns the member's data folder.
func (s Seat) Dir() string { return filepath.Join(layout.EtcdDir, s.Folder) }

// LogDir returns the folder of the member's write-ahead log.
func (s Seat) LogDir() string { return filepath.Join(s.Dir(), "member", "wal") }

// OwnSeat exists once the node's stored state is read. It is nil for a node that is no member.
var OwnSeat = graph.Kind[*Seat]{Name: "etcdseats", Awaited: "the node's place in etcd"}

// Status is how the node's own member is.
type Status struct {
	ID      uint64 `json:"id,string"`
	Learner bool   `json:"learner"`
	Leader  bool   `json:"leader"`
	// Healthy means that it votes, and is part of a quorum.
	Healthy bool `json:"healthy"`
	// Fullness is the percentage of its quota that the database takes, once that is high.
	Fullness int `json:"fullness,omitempty"`
	// Full and Corrupt are etcd's alarms, whichever member raised them.
	Full    bool `json:"full,omitempty"`
	Corrupt bool `json:"corrupt,omitempty"`
}

// Local exists while the node's member answers.
var Local = graph.Kind[Status]{Name: "etcdstatuses", Awaited: "etcd to answer"}

// Listed is a member as the node's own member lists it.
type Listed struct {
	ID      uint64 `json:"id,string"`
	Learner bool   `json:"learner"`
	Leader  bool   `json:"leader"`
}

// Members has node names as its IDs.
var Members = graph.Kind[Listed]{Name: "etcdmembers"}

// The IDs of the credentials that this package reads.
const (
	MemberCredentials = "etcd"
	ClientCredentials = "etcd-client"
)

// PeerURL is how the other members reach a node's.
func PeerURL(node string) string { return fmt.Sprintf("https://%s:%d", node, resources.EtcdPeerPort) }

func clientURL(node string) string {
	return fmt.Sprintf("https://%s:%d", node, resources.EtcdClientPort)
}
