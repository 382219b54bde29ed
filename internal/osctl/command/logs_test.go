package command_test

import (
	"testing"

	"github.com/keelson-os/keelson/internal/osctl/cli"
)

func TestLogsOfSeveralNodesKeepTheirOrderWhenOneIsDown(t *testing.T) {
	l := readyLab(t, "cp1", "w1", "w2", "w3")
	l.do(func() {
		for _, m := range l.machines {
			m.log = []string{"one\n", "two\n"}
		}
	})
	l.machines["w1"].stop()
	run := l.start("logs", "kubelet").exits(cli.ExitFailure)
	if got := run.stdout.String(); got != "cp1: one\ncp1: two\nw2: one\nw2: two\nw3: one\nw3: two\n" {
		t.Errorf("the logs are %q", got)
	}
	contains(t, run.stderr.String(), "w1: ")
}

func TestAnOlderNodeIsToldFromOneWithoutContainers(t *testing.T) {
	l := readyLab(t, "cp1")
	for _, args := range [][]string{{"containers"}, {"logs", "default/web"}, {"debug", "--image", "tools", "--stdin=false"}} {
		contains(t, l.start(args...).exits(cli.ExitFailure).stderr.String(), "cp1: the node's release does not have this command")
	}
}
