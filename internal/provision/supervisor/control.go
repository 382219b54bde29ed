package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/localnet"
)

const (
	controlSocket   = "control.sock"
	protocolVersion = 1
)

// Op is something that a supervisor does.
type Op string

// The operations. Each returns when it is done, except that a machine takes its
// own time to boot, or to obey the button.
const (
	// OpStatus changes nothing.
	OpStatus Op = "status"
	// OpAdd adds the machine Name, with NAT, Unlisted and MemoryMiB. It has no seed and stays off.
	OpAdd Op = "add"
	// OpWipe cuts the power of Name, blanks its disk, and boots it with Seed.
	OpWipe Op = "wipe"
	// OpOn powers Name on, with Address, ExtraAddresses, RTC and Medium if they are set.
	OpOn Op = "on"
	// OpCut takes the power from Name.
	OpCut Op = "cut"
	// OpButton presses the power button of Name.
	OpButton Op = "button"
	// OpNTPOn has the gateway answer NTP.
	OpNTPOn Op = "ntp-on"
	// OpNTPOff has it keep silent.
	OpNTPOff Op = "ntp-off"
	// OpPartition cuts Names off from the other machines.
	OpPartition Op = "partition"
	// OpHeal ends every partition.
	OpHeal Op = "heal"
)

// Request is an operation and its arguments.
type Request struct {
	Version        int            `json:"version"`
	Op             Op             `json:"op"`
	Name           string         `json:"name,omitempty"`
	Names          []string       `json:"names,omitempty"`
	NIC            int            `json:"nic,omitempty"`
	NAT            bool           `json:"nat,omitempty"`
	Unlisted       bool           `json:"unlisted,omitempty"`
	MemoryMiB      int            `json:"memoryMiB,omitempty"`
	RTC            *time.Time     `json:"rtc,omitempty"`
	Medium         string         `json:"medium,omitempty"`
	Seed           provision.Seed `json:"seed,omitzero"`
	Address        netip.Addr     `json:"address,omitzero"`
	ExtraAddresses []netip.Prefix `json:"extraAddresses,omitempty"`
}

// Power is whether a machine runs.
type Power struct {
	On bool `json:"on"`
	// Failure says why it does not, unless it was shut down or cut.
	Failure string `json:"failure,omitempty"`
}

type response struct {
	Error string           `json:"error,omitempty"`
	Power map[string]Power `json:"power"`
}

// Call has the supervisor of dir carry out a request, and returns the power of
// the machines afterwards. It returns localnet.ErrStopped if there is no supervisor.
func Call(ctx context.Context, dir provision.Dir, request Request) (map[string]Power, error) {
	conn, err := localnet.DialSocket(ctx, dir.Machines(controlSocket))
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, os.ErrNotExist) {
		return nil, localnet.ErrStopped
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	request.Version = protocolVersion
	var answer response
	if err = json.NewEncoder(conn).Encode(request); err == nil {
		err = json.NewDecoder(conn).Decode(&answer)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("the cluster's supervisor did not answer (%w); its log is %s", err, dir.Machines(logName))
	case answer.Error != "":
		return nil, errors.New(answer.Error)
	}
	return answer.Power, nil
}

func (c *cluster) answer(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	var request Request
	err := json.NewDecoder(conn).Decode(&request)
	if err == nil && request.Version != protocolVersion {
		err = errors.New("another version of osctl runs this cluster; use that one, or destroy the cluster")
	}
	if err == nil {
		err = c.do(request)
	}
	answer := response{Power: c.power()}
	if err != nil {
		answer.Error = err.Error()
	}
	// The work is done, whether or not the command has waited to hear of it.
	_ = json.NewEncoder(conn).Encode(answer)
}
