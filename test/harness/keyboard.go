package harness

import (
	"encoding/json"
	"fmt"

	"github.com/keelson-os/keelson/internal/provision"
	"github.com/keelson-os/keelson/internal/provision/localnet"
)

// Press types keys, by QEMU's names, on a machine's keyboard.
func (c *Cluster) Press(node string, keys ...string) {
	c.t.Helper()
	conn, err := localnet.DialSocket(c.Context(), provision.Dir(c.Dir).Machines(node, "qmp.sock"))
	c.Must(err)
	defer func() { c.Must(conn.Close()) }()
	requests := []string{`{"execute":"qmp_capabilities"}`}
	for _, key := range keys {
		requests = append(requests, fmt.Sprintf(`{"execute":"send-key","arguments":{"keys":[{"type":"qcode","data":%q}]}}`, key))
	}
	replies := json.NewDecoder(conn)
	for _, request := range requests {
		_, err := fmt.Fprintln(conn, request)
		c.Must(err)
		var reply struct{ Return, Error json.RawMessage }
		for reply.Return == nil {
			if c.Must(replies.Decode(&reply)); reply.Error != nil {
				c.t.Fatalf("%s: %s", request, reply.Error)
			}
		}
	}
}
