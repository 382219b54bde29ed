package long

import (
	"fmt"
	"testing"
	"time"

	"github.com/keelson-os/keelson/internal/machined/clock"
	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/test/harness"
)

// TestClockStartsIn1970 boots one node three times, each step from where the last left it.
func TestClockStartsIn1970(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1, Blank: true, Flags: []string{"--rtc", "1970-01-01", "--no-ntp"}})
	c.Patience = 5 * time.Minute
	apply := c.Start("apply-config", "--timeout", "15m")

	c.Run(t, "NothingIsIssuedWithoutNTP", func(t *testing.T, c *harness.Cluster) {
		// Firmware may put a year of two digits in another century.
		const reason = `the time from NTP, as the clock started on (19|20)\d\d-01-01, .*10\.5\.0\.1 does not answer`
		c.WaitWaiting("etcd1", reason)
		c.WaitConsole("etcd1", 0, reason)
		if s := clockOf(c); s.Synced || s.From != "dhcp" || !s.Bound.Equal(s.Built) || time.Since(s.Built) < 0 {
			t.Errorf("the clock is %+v", s)
		}
		// The clock is at its bound by now, and a new machined must not take that for the time.
		restartWaitingMachined(c)
		c.WaitWaiting("etcd1", reason)
		if issued, running := harness.Get[resources.CredentialFiles](c, "etcd1", "credentials"), c.PIDs("etcd1"); len(issued)+len(running) > 0 {
			t.Errorf("the node has the certificates %v, and runs %v", issued, running)
		}
	})
	c.Run(t, "NTPEndsTheWait", func(_ *testing.T, c *harness.Cluster) {
		c.Osctl("cluster", "ntp", "on")
		waitSynced(c)
		c.WaitVoters("etcd1")
	})
	apply.Wait()

	ahead := time.Now().AddDate(3, 0, 0)
	c.Run(t, "APlausibleClockNeedsNoNTP", func(t *testing.T, c *harness.Cluster) {
		c.Osctl("cluster", "ntp", "off")
		restartAt(c, ahead.Format(time.RFC3339))
		c.WaitVoters("etcd1")
		// The bound is what the boot before saved, after NTP had answered.
		if s := clockOf(c); s.Synced || s.Started.Sub(ahead).Abs() > time.Hour || time.Since(s.Bound).Abs() > time.Hour {
			t.Errorf("the clock is %+v", s)
		}
	})
	c.Run(t, "NTPLowersTheSavedTime", func(t *testing.T, c *harness.Cluster) {
		restartAt(c, "now")
		c.WaitWaiting("etcd1", "the time from NTP.*before the last date known")
		if s := clockOf(c); s.Bound.Sub(ahead).Abs() > time.Hour {
			t.Errorf("the clock is %+v", s)
		}
		c.Osctl("cluster", "ntp", "on")
		waitSynced(c)
		c.WaitVoters("etcd1")
	})
}

// restartWaitingMachined returns once the next machined answers, ready or not.
func restartWaitingMachined(c *harness.Cluster) {
	probe := c.Probe("etcd1")
	defer probe.Close()
	instanceOtherThan := func(old string) (id string) {
		c.Eventually("machined to answer", func() error {
			if id = probe.Status().GetInstanceId(); id == "" || id == old {
				return fmt.Errorf("its instance is %q", id)
			}
			return nil
		})
		return id
	}
	first := instanceOtherThan("")
	c.Osctl("restart", "machined", "-n", "etcd1", "--no-wait")
	instanceOtherThan(first)
}

func restartAt(c *harness.Cluster, rtc string) {
	c.Cut("etcd1")
	c.Osctl("cluster", "power", "etcd1", "on", "--rtc", rtc)
}

func clockOf(c *harness.Cluster) clock.Status {
	return harness.Get[clock.Status](c, "etcd1", "clocks")["node"]
}

// waitSynced waits until NTP has brought the node to this host's time.
func waitSynced(c *harness.Cluster) {
	c.Eventually("NTP to set the clock", func() error {
		s := clockOf(c)
		if !s.Synced || s.Last == nil || s.Last.Server != "10.5.0.1" || time.Since(s.Last.At).Abs() > time.Minute {
			return fmt.Errorf("the clock is %+v, last set by %+v", s, s.Last)
		}
		return nil
	})
}
