package logs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/internal/layout"
	"github.com/keelson-os/keelson/internal/machined/graph"
	"github.com/keelson-os/keelson/internal/machined/graph/graphtest"
	"github.com/keelson-os/keelson/internal/machined/resources"
)

// record is what the boot entries say of the last failure.
type record struct {
	serial uint64
	saved  map[string]string
}

func (r record) FailedBoot() (uint64, bool) { return r.serial, true }

func (r record) FailedLogs() (map[string]string, bool, error) { return r.saved, r.serial != 0, nil }

// machined is one run of the logs' controller. Those of one boot share their memory.
type machined struct {
	*Store
	t        *testing.T
	setTrial func(bool)
	stop     func()
}

func startMachined(t *testing.T, memory, data string, onTrial bool, failure record) machined {
	s := NewStore(memory)
	s.Failures = failure
	source, do := graphtest.Source(resources.Volume)
	source.Outputs = append(source.Outputs, resources.Trial)
	g, _ := graphtest.Run(t, source, s.controller())
	m := machined{Store: s, t: t, stop: func() { must(t, g.Teardown(t.Context())) }, setTrial: func(on bool) {
		do(func(tx *graph.Tx) {
			resources.Trial.Set(tx, resources.TrialStatus{OnTrial: on})
			resources.Volume.SetID(tx, layout.PartitionData, resources.VolumeStatus{Path: data})
		})
		graphtest.Await(t, g, "the logs to move", g.Settled)
	}}
	m.setTrial(onTrial)
	return m
}

func (m machined) log(text string) machined {
	put(m.t, m.Log("etcd"), text)
	return m
}

// want checks a log of an earlier boot, or with zero all of it.
func (m machined) want(back int, name, want string) {
	m.t.Helper()
	var got strings.Builder
	var err error
	if back == 0 {
		err = m.Stream(m.t.Context(), name, false, 0, &got)
	} else {
		err = m.StreamBoot(back, name, 0, &got)
	}
	if errors.Is(err, ErrUnknown) {
		got.WriteString(err.Error())
	} else {
		must(m.t, err)
	}
	if got.String() != want {
		m.t.Errorf("%s of boot -%d is %q; want %q", name, back, &got, want)
	}
}

func TestEachBootIsKeptApart(t *testing.T) {
	data := t.TempDir()
	m := startMachined(t, t.TempDir(), data, false, record{}).log("one\n")
	m.want(1, "etcd", "no such log: the node keeps the logs of no boot before this one")
	m.stop()
	memory := t.TempDir()
	startMachined(t, memory, data, false, record{}).log("two\n").stop()
	startMachined(t, memory, data, false, record{}).log("same boot\n").stop()

	m = startMachined(t, t.TempDir(), data, false, record{}).log("three\n")
	m.want(0, "etcd", "one\ntwo\nsame boot\nthree\n")
	m.want(1, "etcd", "two\nsame boot\n")
	m.want(2, "etcd", "one\n")
	m.want(3, "etcd", "no such log: the node keeps the logs of only 2 boots before this one")
	m.want(1, "../etcd", `no such log: "../etcd"; that boot left etcd`)
}

func TestAFailedBootTakesItsPlace(t *testing.T) {
	data := t.TempDir()
	startMachined(t, t.TempDir(), data, false, record{}).log("good\n").stop()
	m := startMachined(t, t.TempDir(), data, true, record{}).log("trial\n")
	put(t, m.Log(Kernel), "ring\n")
	m.want(1, "etcd", "good\n")
	m.stop()
	if got, _ := os.ReadFile(filepath.Join(data, "log/keelson/etcd.log")); string(got) != "good\n" {
		t.Errorf("the release before would find %q", got)
	}

	failure := record{7, map[string]string{"etcd": "last\n", "init": "words\n", Kernel: "ring\npanic\n"}}
	m = startMachined(t, t.TempDir(), data, false, failure).log("back\n")
	m.want(1, "etcd", "trial\nlast\n")
	m.want(1, "init", "words\n")
	m.want(1, Kernel, "ring\npanic\n")
	m.want(2, "etcd", "good\n")
	m.stop()

	m = startMachined(t, t.TempDir(), data, false, failure)
	m.want(1, "etcd", "back\n")
	m.want(1, "init", "words\n")
	m.want(2, "etcd", "trial\nlast\n")
	m.want(3, "etcd", "good\n")
}

func TestAFailedBootIsReadWithoutData(t *testing.T) {
	s := NewStore(t.TempDir())
	s.Failures = record{7, map[string]string{"init": "words\n"}}
	machined{Store: s, t: t}.want(1, "init", "words\n")
}

func TestATrialThatPassesIsABootOfItsOwn(t *testing.T) {
	data := t.TempDir()
	startMachined(t, t.TempDir(), data, false, record{}).log("old\n").stop()
	m := startMachined(t, t.TempDir(), data, true, record{}).log("trial\n")
	m.setTrial(false)
	m.log("passed\n").stop()
	m = startMachined(t, t.TempDir(), data, false, record{})
	m.want(1, "etcd", "trial\npassed\n")
	m.want(2, "etcd", "old\n")
}

func TestEarlierBootsAreBounded(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		const limit = 50
		dir := outer.TempDir()
		sizes := rapid.SliceOfN(rapid.IntRange(1, 60), 1, keptBoots+3).Draw(t, "sizes")
		for _, size := range sizes {
			boot := nextBootDir(dir)
			must(t, errors.Join(os.MkdirAll(boot, 0o700), os.WriteFile(boot+"/loud.log", make([]byte, size), 0o600),
				os.WriteFile(boot+"/quiet.log", []byte("."), 0o600), prune(dir, limit)))
		}
		loud, _ := filepath.Glob(dir + "/*/*/loud.log")
		quiet, _ := filepath.Glob(dir + "/*/*/quiet.log")
		total := 0
		for _, size := range sizes[len(sizes)-len(loud):] {
			total += size
		}
		if len(quiet) != min(len(sizes), keptBoots) || total > limit && len(loud) > 1 || !slices.Contains(loud, bootDir(dir, len(sizes))+"/loud.log") {
			t.Fatalf("kept %v and %v", loud, quiet)
		}
	})
}

func TestTheKernelIsCopiedOnceAcrossRestarts(t *testing.T) {
	memory := t.TempDir()
	ring := []kernelRecord{{0, "a\n"}, {1, "b\n"}, {2, "c\n"}}
	must(t, NewStore(memory).kernelCopier()(ring[:2]))
	s := NewStore(memory)
	must(t, s.kernelCopier()(ring))
	if got := read(t, s.Log(Kernel), 0); got != "a\nb\nc\n" {
		t.Errorf("the copy is %q", got)
	}
}

func TestAListenerGetsWholeLinesOnce(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		memory := outer.TempDir()
		old := NewStore(memory).Log("demo")
		put(t, old, "an earlier machined's\n")
		s := NewStore(memory)
		defer func() { must(t, errors.Join(old.memory.close(), s.Log("demo").memory.close())) }()
		pieces := rapid.SliceOf(rapid.StringOf(rapid.RuneFrom([]rune("ab\n")))).Draw(t, "writes")
		late := rapid.IntRange(0, len(pieces)).Draw(t, "late")
		var got []string
		for i, piece := range append(pieces, "\n") {
			if i == late {
				must(t, s.Listen(func(_ string, line []byte) { got = append(got, string(line)) }, true))
			}
			put(t, s.Log("demo"), piece)
		}
		if want := strings.Fields(strings.Join(pieces, "")); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("got %q; want %q", got, want)
		}
	})
}
