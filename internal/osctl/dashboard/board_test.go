package dashboard

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gdamore/tcell/v2"
	"pgregory.net/rapid"

	machinev1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/machine/v1"
	statsv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/stats/v1"
)

var (
	obeyed  = regexp.MustCompile(`[\x00-\x1f\x7f-\x{9f}\x{202a}-\x{202e}\x{2066}-\x{2069}]`)
	anyText = rapid.Map(rapid.SliceOf(rapid.SampledFrom([]string{
		"a", "a longer piece of text ", "é", "界", "\u0301", "\u200b", "👩‍🚀", "[", "]", "2J", "\x1b", "\a", "\r", "\n", "\t", "\u009b", "\u202e", "\x9b", "\xc2",
	})), func(parts []string) string { return strings.Join(parts, "") })
)

func anyReport(t *rapid.T, at time.Time) report {
	text := func() string { return anyText.Draw(t, "text") }
	number := func() uint64 { return rapid.Uint64().Draw(t, "number") }
	flag := func() bool { return rapid.Bool().Draw(t, "flag") }
	r := report{at: at, err: errors.New(text())}
	if flag() {
		r.status = &machinev1.StatusResponse{Ready: flag(), Version: text(), Notices: []string{text()}, WaitingFor: []*machinev1.Wait{{Reason: text()}}}
		r.sample = &statsv1.SampleResponse{
			UptimeNanoseconds: number(), Cpus: uint32(number()), CpuNanoseconds: number(), MemoryUsedBytes: number(), MemoryTotalBytes: number(),
			DiskReadBytes: number(), NetworkSentBytes: number(), Etcd: &statsv1.Etcd{Healthy: flag(), DatabaseBytes: number(), QuotaBytes: number()},
		}
		for range number() % 4 {
			r.sample.Services = append(r.sample.Services, &statsv1.Service{Name: text(), Running: flag(), CpuNanoseconds: number(), MemoryBytes: number()})
			r.sample.Volumes = append(r.sample.Volumes, &statsv1.Volume{Name: text(), SizeBytes: number(), AvailableBytes: number()})
			r.sample.Etcd.Members = append(r.sample.Etcd.Members, &statsv1.EtcdMember{Name: text(), Learner: flag(), Healthy: flag()})
		}
	}
	return r
}

func rowsOf(screen tcell.Screen) (rows []string) {
	width, height := screen.Size()
	for y := range height {
		var row strings.Builder
		for x := range width {
			text, _, _ := screen.Get(x, y)
			row.WriteString(text)
		}
		rows = append(rows, row.String())
	}
	return rows
}

func TestAnyNewsAndKeysDrawOnAnyScreen(t *testing.T) {
	keys := []tcell.Key{tcell.KeyUp, tcell.KeyDown, tcell.KeyLeft, tcell.KeyRight, tcell.KeyTab, tcell.KeyBacktab, tcell.KeyPgUp, tcell.KeyPgDn, tcell.KeyHome, tcell.KeyEnd}
	rapid.Check(t, func(t *rapid.T) {
		screen, now := tcell.NewSimulationScreen("UTF-8"), time.Unix(1e9, 0)
		if err := screen.Init(); err != nil {
			t.Fatal(err)
		}
		defer screen.Fini()
		b := newBoard(Options{Nodes: []string{"a", "b", strings.Repeat("c", 63)}, Interval: time.Second})
		t.Repeat(map[string]func(*rapid.T){
			"key":    func(t *rapid.T) { b.press(rapid.SampledFrom(keys).Draw(t, "key")) },
			"report": func(t *rapid.T) { b.nodes[b.chosen].record(anyReport(t, now)) },
			"log":    func(t *rapid.T) { b.log.write([]byte(anyText.Draw(t, "data"))) },
			"wait": func(t *rapid.T) {
				now = now.Add(time.Duration(rapid.IntRange(0, 1000).Draw(t, "seconds")) * time.Second)
			},
			"resize": func(t *rapid.T) {
				screen.SetSize(rapid.IntRange(0, 130).Draw(t, "width"), rapid.IntRange(0, 45).Draw(t, "height"))
			},
			"": func(t *rapid.T) {
				b.draw(screen, now)
				rows := rowsOf(screen)
				if width, height := screen.Size(); width >= leastWidth && height >= leastHeight && !strings.HasPrefix(rows[height-1], "q quit") {
					t.Fatalf("the keys are overdrawn:\n%s", strings.Join(rows, "\n"))
				}
				if i := slices.IndexFunc(rows, obeyed.MatchString); i >= 0 {
					t.Fatalf("a row is %q", rows[i])
				}
			},
		})
	})
}

func TestALogReadsTheSameInAnyPieces(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := []byte(anyText.Draw(t, "start") + strings.Repeat("x", rapid.IntRange(0, 2*maxLine).Draw(t, "run")) + anyText.Draw(t, "end"))
		var whole, pieces log
		whole.write(data)
		for piece := range slices.Chunk(data, rapid.IntRange(1, 100).Draw(t, "size")) {
			pieces.write(piece)
		}
		if !slices.Equal(whole.current(), pieces.current()) || len(pieces.partial) > maxLine {
			t.Fatalf("whole, it reads %q, and in pieces %q", whole.current(), pieces.current())
		}
	})
}

func TestAnOutageAndARebootLeaveGaps(t *testing.T) {
	n := &node{interval: time.Second}
	for _, poll := range []struct {
		second, uptime, busy uint64
		boot                 string
	}{{0, 10, 0, "a"}, {1, 11, 8, "a"}, {3, 13, 16, "a"}, {6, 0, 0, ""}, {7, 17, 20, "a"}, {8, 18, 20, "a"}, {9, 19, 28, "b"}, {10, 20, 30, "b"}} {
		r := report{at: time.Unix(1e9+int64(poll.second), 0)}
		if poll.boot != "" {
			r.status = &machinev1.StatusResponse{BootId: poll.boot}
			r.sample = &statsv1.SampleResponse{Cpus: 8, UptimeNanoseconds: poll.uptime * 1e9, CpuNanoseconds: poll.busy * 1e9}
		}
		n.record(r)
	}
	if rows, _ := gauges[0].plot(n.history, 11, 1); rows[0].text != " █▄▄    ▁ ▂" {
		t.Errorf("the graph is %q", rows[0].text)
	}
}

func TestSizes(t *testing.T) {
	for bytes, want := range map[uint64]string{0: "0B", 999: "999B", 1000: "1.0K", 10188: "9.9K", 10200: "10K", 1023 << 10: "1.0M", 1<<64 - 1: "16E"} {
		if got := size(bytes); got != want {
			t.Errorf("%d is %s, want %s", bytes, got, want)
		}
	}
}
