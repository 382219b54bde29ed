package ntp

import (
	"net"
	"time"
)

// Serve answers with the time from now, until conn is closed. While now reports
// false, requests get no answer.
func Serve(conn net.PacketConn, now func() (time.Time, bool)) error {
	// By custom, a server that goes by its own clock has this stratum and ID.
	const stratum, id, microsecond = 10, "LOCL", -20
	buffer := make([]byte, maxPacket)
	for {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return err
		}
		request, whole := decode(buffer[:n])
		t, on := now()
		if !on || !whole || request.mode() != modeClient {
			continue
		}
		answer := packet{
			Flags: request.version()<<3 | modeServer, Stratum: stratum, Poll: request.Poll, Precision: microsecond,
			ReferenceID: [4]byte([]byte(id)), Reference: stamp(t), Origin: request.Sent, Received: stamp(t), Sent: stamp(t),
		}
		// A client that misses its answer asks again.
		_, _ = conn.WriteTo(answer.encode(), from)
	}
}
