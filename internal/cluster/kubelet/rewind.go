package kubelet

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/internal/machined/wait"
)

// followClock has the kubelet start afresh once NTP has set the clock back. It
// renews nothing that is not valid yet, so it would be locked out for as long as
// the clock had been ahead.
func (c clientCert) followClock(tx *graph.Tx, s *resources.Spec, bootstrap resources.CredentialFiles) error {
	clock, _ := resources.TrustedClock.Get(tx)
	if clock.Rewinds > 0 {
		s.Stamp += fmt.Sprintf("rewind %d", clock.Rewinds)
	}
	status, _ := resources.Service.GetID(tx, resources.Kubelet)
	if !clock.Synced || status.PID != 0 && status.Spec.Stamp == s.Stamp {
		return nil
	}
	if notValidYet(bootstrap.Pair) {
		tx.After(time.Second)
		return wait.For("a new certificate for the kubelet, as the clock was set back")
	}
	if !notValidYet(c.pair) {
		return nil
	}
	slog.Info("discarding the kubelet's certificate", "reason", "it is dated in the future")
	return os.Remove(c.pair)
}

func notValidYet(file string) bool {
	pair, err := tls.LoadX509KeyPair(file, file)
	return err == nil && time.Now().Before(pair.Leaf.NotBefore)
}
