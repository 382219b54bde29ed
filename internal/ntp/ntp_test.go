package ntp

import (
	"context"
	"encoding/hex"
	"errors"
	"net"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var era = time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pair returns a socket on loopback, and a connection to it.
func pair(t *testing.T) (net.PacketConn, net.Conn) {
	server := must(net.ListenPacket("udp", "127.0.0.1:0"))
	client := must(net.Dial("udp", server.LocalAddr().String()))
	t.Cleanup(func() { _, _ = server.Close(), client.Close() })
	return server, client
}

func TestWireFormat(t *testing.T) {
	// Written out from the RFC's diagram, so that client and server cannot share a mistake.
	const wire = "240206ec" + "00008000" + "00010000" + "c0000201" +
		"0000000000000000" + "0102030405060708" + "83aa7e8000000000" + "0000000180000000"
	p, whole := decode(must(hex.DecodeString(wire)))
	if !whole || p.leap() != 0 || p.version() != 4 || p.mode() != modeServer || p.Stratum != 2 || p.Origin != 0x0102030405060708 ||
		p.RootDelay.duration() != time.Second/2 || p.RootDispersion.duration() != time.Second || hex.EncodeToString(p.encode()) != wire {
		t.Errorf("got %+v", p)
	}
	for s, want := range map[timestamp]string{p.Received: "1970-01-01T00:00:00Z", p.Sent: "2036-02-07T06:28:17.5Z"} {
		if got := s.near(era).Format(time.RFC3339Nano); got != want {
			t.Errorf("%x is %s, want %s", s, got, want)
		}
	}
}

func TestTimestampsReadBackAcrossEras(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const years67 = 67 * 365 * 24 * time.Hour
		pivot := era.AddDate(rapid.IntRange(0, 150).Draw(t, "years"), 0, 0)
		want := pivot.Add(time.Duration(rapid.Int64Range(-int64(years67), int64(years67)).Draw(t, "offset")))
		if got := stamp(want).near(pivot); got.Sub(want).Abs() > time.Nanosecond {
			t.Fatalf("%s came back as %s", want, got)
		}
	})
}

func TestAnswers(t *testing.T) {
	sent := time.Now()
	for name, c := range map[string]struct {
		change func(*packet)
		want   error
	}{
		"good":                {func(*packet) {}, nil},
		"before a leap":       {func(p *packet) { p.Flags |= 1 << 6 }, nil},
		"from Windows":        {func(p *packet) { p.RootDispersion = 10 << 16 }, nil},
		"slow down":           {func(p *packet) { p.Stratum, p.ReferenceID = 0, [4]byte([]byte("RATE")) }, ErrRefused},
		"starting":            {func(p *packet) { p.Stratum, p.ReferenceID = 0, [4]byte([]byte("INIT")) }, ErrUnsynced},
		"alarm":               {func(p *packet) { p.Flags |= leapUnknown << 6 }, ErrUnsynced},
		"stratum 16":          {func(p *packet) { p.Stratum = 16 }, ErrUnsynced},
		"adrift":              {func(p *packet) { p.RootDispersion = 1<<32 - 1 }, ErrUnsynced},
		"no time":             {func(p *packet) { p.Received, p.Sent = 0, 0 }, ErrGarbled},
		"sent before receipt": {func(p *packet) { p.Received += 5 << 32 }, ErrGarbled},
		"held past the trip":  {func(p *packet) { p.Sent += 5 << 32 }, ErrGarbled},
	} {
		p := packet{Flags: version<<3 | modeServer, Stratum: 2, Received: stamp(era), Sent: stamp(era.Add(time.Second))}
		c.change(&p)
		got, err := p.sample(sent, sent.Add(3*time.Second), era)
		if !errors.Is(err, c.want) || err == nil && (got.Delay != 2*time.Second || !got.Time.Equal(era.Add(2*time.Second))) {
			t.Errorf("%s: got %+v, %v; want %v", name, got, err, c.want)
		}
	}
}

func TestClientAndServer(t *testing.T) {
	server, client := pair(t)
	then := era.AddDate(20, 0, 0)
	go func() { _ = Serve(server, func() (time.Time, bool) { return then, true }) }()
	// The server must get past these.
	must(client.Write([]byte("short")))
	must(client.Write(packet{Flags: version<<3 | modeServer}.encode()))
	if got, err := Query(t.Context(), client, era); err != nil || !got.Time.Equal(then.Add(got.Delay/2)) {
		t.Errorf("got %+v, %v; want %s", got, err, then)
	}
}

func TestOnlyTheAnswerToThisRequestCounts(t *testing.T) {
	server, client := pair(t)
	go func() {
		buffer := make([]byte, maxPacket)
		n, from, _ := server.ReadFrom(buffer)
		request, _ := decode(buffer[:n])
		wrong := stamp(era.AddDate(1, 0, 0))
		for _, data := range [][]byte{
			buffer[:10],
			packet{Flags: version<<3 | modeServer, Stratum: 1, Origin: request.Sent + 1, Received: wrong, Sent: wrong}.encode(),
			packet{Flags: version<<3 | modeClient, Stratum: 1, Origin: request.Sent, Received: wrong, Sent: wrong}.encode(),
			packet{Flags: version<<3 | modeServer, Stratum: 1, Origin: request.Sent, Received: stamp(era), Sent: stamp(era)}.encode(),
		} {
			_, _ = server.WriteTo(data, from)
		}
	}()
	if got, err := Query(t.Context(), client, era); err != nil || got.Time.Year() != era.Year() {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestSilence(t *testing.T) {
	server, client := pair(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_ = Serve(server, func() (time.Time, bool) {
			time.AfterFunc(50*time.Millisecond, cancel)
			return era, false
		})
	}()
	if got, err := Query(ctx, client, era); !errors.Is(err, ErrSilent) {
		t.Errorf("got %+v, %v", got, err)
	}
}
