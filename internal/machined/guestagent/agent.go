package guestagent

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"syscall"

	"github.com/keelson-os/keelson/internal/version"
)

type agent struct {
	links      func() ([]link, error)
	signalInit func(syscall.Signal) error
}

type request struct {
	Execute   string    `json:"execute"`
	Arguments arguments `json:"arguments"`
	// ID comes back with the reply.
	ID json.RawMessage `json:"id"`
}

// arguments stay raw, so that those of a command which the agent lacks cannot hide that it does.
type arguments struct {
	ID   json.RawMessage `json:"id"`
	Mode json.RawMessage `json:"mode"`
}

type reply struct {
	Return json.RawMessage `json:"return,omitempty"`
	Error  *failure        `json:"error,omitempty"`
	ID     json.RawMessage `json:"id,omitempty"`
}

type failure struct {
	Class       string `json:"class"`
	Description string `json:"desc"`
}

const (
	syncDelimited = "guest-sync-delimited"
	shutdown      = "guest-shutdown"
)

// command returns no result if its success is not to be answered.
type command func(arguments) (json.RawMessage, error)

// commands is all that the agent does. Clients need the first four to talk at all.
func (a agent) commands() map[string]command {
	return map[string]command{
		"guest-ping":                   func(arguments) (json.RawMessage, error) { return []byte("{}"), nil },
		"guest-info":                   a.info,
		"guest-sync":                   echoID,
		syncDelimited:                  echoID,
		"guest-network-get-interfaces": a.interfaces,
		shutdown:                       a.shutDown,
	}
}

// serve returns io.EOF when the client has gone.
func (a agent) serve(port io.ReadWriter) error {
	for r := bufio.NewReader(port); ; {
		text, err := nextObject(r)
		if err != nil {
			return err
		}
		if answer := a.answer(text); len(answer) > 0 {
			if _, err := port.Write(answer); err != nil {
				return err
			}
		}
	}
}

func (a agent) answer(text []byte) []byte {
	var req request
	if json.Unmarshal(text, &req) != nil {
		return encode(reply{Error: &failure{"GenericError", "the request is not valid JSON of the guest agent's protocol, or is too long"}})
	}
	run, known := a.commands()[req.Execute]
	if !known {
		return encode(reply{ID: req.ID, Error: &failure{"CommandNotFound",
			fmt.Sprintf("Keelson's guest agent has no command %q: it only reports addresses and shuts down; use osctl", req.Execute)}})
	}
	result, err := run(req.Arguments)
	switch {
	case err != nil:
		return encode(reply{ID: req.ID, Error: &failure{"GenericError", err.Error()}})
	case result == nil:
		return nil
	case req.Execute == syncDelimited:
		return append([]byte{delimiter}, encode(reply{ID: req.ID, Return: result})...)
	}
	return encode(reply{ID: req.ID, Return: result})
}

func encode(r reply) []byte {
	text, _ := json.Marshal(r) // Its raw parts were parsed or encoded just before.
	return append(text, '\n')
}

func echoID(args arguments) (json.RawMessage, error) {
	var id *int64
	if json.Unmarshal(args.ID, &id) != nil || id == nil {
		return nil, errors.New(`the argument "id" must be an integer`)
	}
	return json.Marshal(id)
}

func (a agent) info(arguments) (json.RawMessage, error) {
	type supported struct {
		Name     string `json:"name"`
		Enabled  bool   `json:"enabled"`
		Responds bool   `json:"success-response"`
	}
	info := struct {
		Version  string      `json:"version"`
		Commands []supported `json:"supported_commands"`
	}{Version: version.Version}
	for _, name := range slices.Sorted(maps.Keys(a.commands())) {
		info.Commands = append(info.Commands, supported{Name: name, Enabled: true, Responds: name != shutdown})
	}
	return json.Marshal(info)
}

func (a agent) interfaces(arguments) (json.RawMessage, error) {
	links, err := a.links()
	if err != nil {
		return nil, err
	}
	return json.Marshal(links)
}

// shutDown is the power button, and like it waits for no turn in etcd: a host
// that is refused would cut the power instead.
func (a agent) shutDown(args arguments) (json.RawMessage, error) {
	mode := "powerdown"
	signals := map[string]syscall.Signal{mode: syscall.SIGTERM, "halt": syscall.SIGTERM, "reboot": syscall.SIGINT}
	if args.Mode != nil && json.Unmarshal(args.Mode, &mode) != nil || signals[mode] == 0 {
		return nil, errors.New(`the argument "mode" must be powerdown, halt or reboot`)
	}
	slog.Info("going down", "for", "the hypervisor", "mode", mode)
	return nil, a.signalInit(signals[mode])
}
