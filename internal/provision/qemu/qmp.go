package qemu

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/keelson-os/keelson/internal/provision/localnet"
)

const (
	qmpSocket  = "qmp.sock"
	qmpTimeout = time.Minute
)

// qmp runs a command that takes no arguments, on a connection of its own.
func qmp(socket, command string) error { return qmpWith(socket, command, "{}") }

// qmpWith takes the command's arguments as a JSON object.
func qmpWith(socket, command, arguments string) error {
	conn, err := localnet.DialSocket(context.Background(), socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.SetDeadline(time.Now().Add(qmpTimeout)); err != nil {
		return err
	}
	messages := json.NewDecoder(conn)
	for _, step := range []struct{ name, arguments string }{{"qmp_capabilities", "{}"}, {command, arguments}} {
		if _, err := fmt.Fprintf(conn, "{\"execute\":%q,\"arguments\":%s}\n", step.name, step.arguments); err != nil {
			return err
		}
		if err := awaitReturn(messages); err != nil {
			return fmt.Errorf("QEMU's %s: %w", step.name, err)
		}
	}
	return nil
}

// awaitReturn passes over the greeting and any events.
func awaitReturn(messages *json.Decoder) error {
	for {
		var message struct {
			Return json.RawMessage `json:"return"`
			Error  *struct {
				Desc string `json:"desc"`
			} `json:"error"`
		}
		switch err := messages.Decode(&message); {
		case err != nil:
			return err
		case message.Error != nil:
			return errors.New(message.Error.Desc)
		case message.Return != nil:
			return nil
		}
	}
}
