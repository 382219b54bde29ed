package ntp

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"
)

// maxDistance is how far off a server may say that it is. Windows' claim 10 seconds.
const maxDistance = 16 * time.Second

// Why a server was of no use. Each completes a sentence that starts with its name.
var (
	ErrSilent   = errors.New("does not answer")
	ErrRefused  = errors.New("refuses to answer, or to answer so often")
	ErrUnsynced = errors.New("does not know the time itself")
	ErrGarbled  = errors.New("sends times that contradict each other")
)

// Sample is what a server said. It stays true if the local clock is set meanwhile.
type Sample struct {
	// Time is what the server's clock showed at the moment At, of which only the
	// monotonic reading counts.
	Time, At time.Time
	// Delay is the time on the way there and back. Time is off by half of it at most.
	Delay time.Duration
}

// Now returns what the server's clock shows by now.
func (s Sample) Now() time.Time { return s.Time.Add(time.Since(s.At)) }

// Query asks the server at the other end of conn once, and waits until ctx ends.
// era is any date within 68 years of the true one.
func Query(ctx context.Context, conn net.Conn, era time.Time) (Sample, error) {
	// A failure means that conn is closed, which ends the read too.
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	// The server only copies this time into its answer. A random one cannot be
	// guessed by a forger who is not on the path.
	request := packet{Flags: version<<3 | modeClient, Sent: timestamp(rand.Uint64() | 1)}
	data, buffer, sent := request.encode(), make([]byte, maxPacket), time.Now()
	if _, err := conn.Write(data); err != nil {
		return Sample{}, ErrSilent
	}
	for {
		n, err := conn.Read(buffer)
		received := time.Now()
		if err != nil {
			return Sample{}, ErrSilent
		}
		if answer, whole := decode(buffer[:n]); whole && answer.mode() == modeServer && answer.Origin == request.Sent {
			return answer.sample(sent, received, era)
		}
	}
}

func (p packet) sample(sent, received, era time.Time) (Sample, error) {
	if code := string(p.ReferenceID[:]); p.Stratum == 0 && (code == "RATE" || code == "DENY" || code == "RSTR") {
		return Sample{}, ErrRefused
	}
	if p.leap() == leapUnknown || p.Stratum == 0 || p.Stratum > maxStratum || p.RootDelay.duration()/2+p.RootDispersion.duration() > maxDistance {
		return Sample{}, ErrUnsynced
	}
	// A server's clock may tick as coarsely as this.
	const tick = 20 * time.Millisecond
	answered, trip := p.Sent.near(era), received.Sub(sent)
	held := answered.Sub(p.Received.near(era))
	if p.Sent == 0 || held < -tick || held > trip+tick {
		return Sample{}, ErrGarbled
	}
	delay := max(trip-held, 0)
	return Sample{Time: answered.Add(delay / 2), At: received, Delay: delay}, nil
}
