package logs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

type fataler interface{ Fatal(...any) }

func must(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func put(t fataler, l *Log, text string) {
	_, err := io.WriteString(l, text)
	must(t, err)
}

func read(t fataler, l *Log, tail int) string {
	var out strings.Builder
	must(t, l.Stream(context.Background(), false, tail, &out))
	return out.String()
}

func TestKeepsABoundedEnd(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		l := NewStore(outer.TempDir()).Log("demo")
		defer func() { must(t, l.memory.close()) }()
		const limit, longest = 64, 40
		l.memory.limit = limit
		all := ""
		for _, piece := range rapid.SliceOf(rapid.StringOfN(rapid.RuneFrom([]rune("abc\n")), 0, longest, -1)).Draw(t, "writes") {
			put(t, l, piece)
			all += piece
		}
		kept := read(t, l, 0)
		if !strings.HasSuffix(all, kept) || len(kept) > 2*(limit+longest) || len(kept) < min(len(all), limit-longest) {
			t.Fatalf("kept %q of %q", kept, all)
		}
		tail := rapid.IntRange(1, 30).Draw(t, "tail")
		var lines []string
		for line := range strings.Lines(kept) {
			lines = append(lines, line)
		}
		if got, want := read(t, l, tail), strings.Join(lines[max(0, len(lines)-tail):], ""); got != want {
			t.Fatalf("tail = %q, want %q", got, want)
		}
	})
}

func TestMovesToDataAndLetsGoOfIt(t *testing.T) {
	store, data := NewStore(t.TempDir()), t.TempDir()
	l := store.Log("demo")
	put(t, l, "early\n")
	source, do := graphtest.Source(resources.Volume)
	g, _ := graphtest.Run(t, source, store.controller())
	do(func(tx *graph.Tx) {
		resources.Volume.SetID(tx, layout.PartitionData, resources.VolumeStatus{Path: data})
	})
	graphtest.Await(t, g, "the move", g.Settled)
	put(t, l, "mounted\n")
	must(t, g.Teardown(t.Context()))
	put(t, l, "late\n")
	if got, _ := os.ReadFile(filepath.Join(data, "log/keelson/demo.log")); string(got) != "early\nmounted\n" {
		t.Fatalf("on DATA: %q", got)
	}
}

func TestOutlastsAFullDisk(t *testing.T) {
	store, data := NewStore(t.TempDir()), t.TempDir()
	must(t, store.keepIn(data))
	l := store.Log("demo")
	put(t, l, "one\n")
	must(t, l.disk.close())
	var err error
	l.disk.file, err = os.OpenFile("/dev/full", os.O_WRONLY, 0)
	must(t, err)
	put(t, l, "two\n")
	if got := read(t, l, 0); got != "one\ntwo\n" {
		t.Fatalf("while full: %q", got)
	}
	must(t, l.disk.close())
	l.refused = time.Now().Add(-2 * diskRetry)
	put(t, l, "three\n")
	if got, _ := os.ReadFile(l.disk.path); string(got) != "one\ntwo\nthree\n" {
		t.Fatalf("on DATA: %q", got)
	}
}

func TestFollowMissesAndRepeatsNothing(t *testing.T) {
	l := NewStore(t.TempDir()).Log("demo")
	const count = 2000
	go func() {
		for i := range count {
			_, _ = fmt.Fprintln(l, i)
		}
	}()
	r, w := io.Pipe()
	go func() { w.CloseWithError(l.Stream(t.Context(), true, 0, w)) }()
	lines := bufio.NewScanner(r)
	for i := range count {
		if !lines.Scan() || lines.Text() != fmt.Sprint(i) {
			t.Fatalf("line %d = %q, %v", i, lines.Text(), lines.Err())
		}
	}
}

func TestSlowFollowerIsToldWhatItMissed(t *testing.T) {
	f := &follower{}
	f.add(make([]byte, followLimit))
	f.add([]byte("lost\n"))
	if got := string(f.take()[followLimit:]); !strings.Contains(got, "5 bytes left out") {
		t.Fatalf("got %q", got)
	}
}

func TestUnknownNameListsTheKnown(t *testing.T) {
	store := NewStore(t.TempDir())
	store.Log("etcd")
	err := store.Stream(t.Context(), "../etcd", false, 0, io.Discard)
	if !errors.Is(err, ErrUnknown) || !strings.HasSuffix(err.Error(), "etcd, kernel") {
		t.Fatal(err)
	}
}

func TestKernelLine(t *testing.T) {
	if got := parseKernel("6,339,5140900,-;eth0: up; fast\n SUBSYSTEM=net\n"); got != (kernelRecord{339, "[    5.140900] eth0: up; fast\n"}) {
		t.Fatalf("got %+v", got)
	}
}
