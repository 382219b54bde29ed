package service

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/internal/machined/resources"
	"github.com/keelson-os/keelson/pkg/machinery/config"
)

func TestTheSideLogLosesNothingWhileMachinedIsAway(t *testing.T) {
	n := boot(t, t.TempDir())
	spec := n.spec("aside")
	spec.SideLog = "side"
	n.set(spec)
	pid := n.healthy(0).PID
	n.crash()
	n.kill(pid, syscall.SIGUSR1)
	n.await("the service to speak", func() bool { return exists(n.path("spoke")) })

	n = boot(t, n.root)
	read := func(log string) string {
		var text strings.Builder
		if err := n.logs.Log(log).Stream(t.Context(), false, 10, &text); err != nil {
			t.Fatal(err)
		}
		return text.String()
	}
	n.await("the side log", func() bool { return strings.Contains(read("side"), "spoken") })
	if strings.Contains(read(demo), "spoken") {
		t.Error("the line is in the service's own log too")
	}
}

// speakAside has a demo service print to its side log, opened as the apiserver opens it.
func speakAside() (err error) {
	os.Stdout, err = os.OpenFile(resources.SideLogPath, os.O_APPEND|os.O_WRONLY, 0)
	return err
}

func TestAFlagThatNamesAFileGetsItsPath(t *testing.T) {
	extra := config.Component{Args: map[string]string{"a": "own.json", "b": "other.json"}, Files: map[string]string{"own.json": "theirs"}}
	spec := Adjust(demo, resources.Spec{Files: map[string]string{"own.json": "ours"}}, map[string]string{"b": "1", "c": "own.json"}, extra)
	want := []string{"--a=" + resources.ServiceFile(demo, "files/own.json"), "--b=other.json", "--c=own.json"}
	if !slices.Equal(spec.Args, want) || spec.Files["own.json"] != "ours" || spec.Files["files/own.json"] != "theirs" || !spec.Customized {
		t.Errorf("got %+v", spec)
	}
	if extra.Args["a"] != "own.json" {
		t.Error("the settings, which other controllers read, were changed")
	}
}
