package harness

import (
	"fmt"
	"regexp"
	"time"
)

// Eventually waits until condition returns nil. Past the cluster's Patience it
// fails the test with the condition's last error.
func (c *Cluster) Eventually(what string, condition func() error) {
	c.t.Helper()
	pause := 250 * time.Millisecond
	if c.options.QEMU {
		// Every question takes time from the guest's one emulated CPU.
		pause = 2 * time.Second
	}
	start := time.Now()
	for err := condition(); err != nil; err = condition() {
		if time.Since(start) > c.Patience || c.t.Context().Err() != nil {
			c.t.Fatalf("gave up after %s waiting for %s: %v", time.Since(start).Round(time.Second), what, err)
		}
		time.Sleep(pause)
	}
	if took := time.Since(start); took > time.Second {
		c.t.Logf("%5.1fs waiting for %s", took.Seconds(), what)
	}
}

// Match returns an error unless text matches the regular expression.
func Match(words, text string) error {
	if !regexp.MustCompile(words).MatchString(text) {
		return fmt.Errorf("nothing matches %q in:\n%s", words, tail(text, 15))
	}
	return nil
}
