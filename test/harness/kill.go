package harness

import (
	"cmp"
	"errors"
	"os/exec"
	"regexp"
	"strings"
	"time"
)

// mostKills ends a test whose command keeps finding new things to say.
const mostKills = 200

var (
	// passing matches what differs from run to run: details, and figures but for those in a node's name.
	passing = regexp.MustCompile(`(waiting|applying|your new key).*|\b\d[\w.:+-]*`)
	// phaseLine begins a part of a rotation, in which the same lines are other steps.
	phaseLine = regexp.MustCompile(`phase \w+`)
)

// KillAtEachStep runs osctl again and again, until its standard output matches
// done. Each run is killed at the first line of progress that none was killed at
// before. No run may fail by itself.
func (c *Cluster) KillAtEachStep(done string, args ...string) {
	c.t.Helper()
	killedAt := map[string]bool{}
	for len(killedAt) < mostKills {
		p := c.Start(args...)
		step, found := p.awaitNewStep(killedAt)
		p.Kill()
		if exit, failed := errors.AsType[*exec.ExitError](p.err); failed && exit.Exited() {
			c.Must(p.err)
		}
		if Match(done, p.stdout.String()) == nil {
			if len(killedAt) < 2 {
				c.t.Fatalf("%s was killed at %d steps only:\n%s", p, len(killedAt), p.Output())
			}
			return
		}
		if !found {
			c.t.Fatalf("%s ended without saying %q:\n%s", p, done, p.Output())
		}
		c.t.Logf("killed at: %s", step)
		killedAt[step] = true
	}
	c.t.Fatalf("osctl %s has not finished in %d runs", strings.Join(args, " "), mostKills)
}

// awaitNewStep reports false if the process ends without one.
func (p *Process) awaitNewStep(known map[string]bool) (step string, found bool) {
	p.c.t.Helper()
	for start := time.Now(); time.Since(start) < p.c.Patience+grace; time.Sleep(stepPoll) {
		if p.Exited() {
			return "", false
		}
		var phase string
		for line := range strings.Lines(p.stderr.String()) {
			phase = cmp.Or(phaseLine.FindString(line), phase)
			if step := strings.TrimSpace(passing.ReplaceAllString(line, "$1")) + " " + phase; !known[step] {
				return step, true
			}
		}
	}
	p.c.t.Fatalf("%s has not ended", p)
	return "", false
}
