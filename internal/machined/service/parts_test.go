package service

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"

	"pgregory.net/rapid"
)

func TestFlags(t *testing.T) {
	got := Flags(map[string]string{"v": "0", "a": "1"}, map[string]string{"v": "4", "b": ""})
	if want := []string{"--a=1", "--b=", "--v=4"}; !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
}

func TestBackOff(t *testing.T) {
	for exits, want := range map[int]time.Duration{1: 0, 2: firstBackOff, 3: 2 * firstBackOff, 1000: lastBackOff} {
		if got := backOff(exits); got != want {
			t.Errorf("backOff(%d) = %s, want %s", exits, got, want)
		}
	}
}

func TestLastWords(t *testing.T) {
	const info = "I0102 03:04:05.000006      17 server.go:1] serving\n"
	for log, want := range map[string]string{
		"": "",
		"flag provided but not defined: -x\nUsage:\n  etcd [flags]\n":                          "flag provided but not defined: -x",
		"Error: invalid argument \"x\" for \"--v\" flag\n":                                     `invalid argument "x" for "--v" flag`,
		info + "panic: oops\n\ngoroutine 1:\n\tmain.go:1\n":                                    "panic: oops",
		"E0102 03:04:05.000006      17 run.go:72] \"command failed\" err=\"no etcd\"\n" + info: `"command failed" err="no etcd"`,
		"E0102 03:04:05.000006      17 run.go:72] survived\n" + strings.Repeat(info, 20):       "serving",
		"E0102 03:04:05.000006      17 run.go:72] survived\ncontainerd: bad config\n":          "containerd: bad config",
		`{"level":"fatal","ts":"2026","msg":"discovery failed","error":"no peer"}` + "\n":      "discovery failed: no peer",
		"panic: an earlier run\n" + startMark + "demo\n" + info:                                "serving",
	} {
		if got := lastWords(log); got != want {
			t.Errorf("lastWords(%q) = %q, want %q", log, got, want)
		}
	}
}

func TestLastWordsAreOneShortLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		got := lastWords(strings.Repeat(rapid.String().Draw(t, "log"), rapid.IntRange(1, 100).Draw(t, "times")))
		if len([]rune(got)) > maxLastWords || strings.ContainsFunc(got, unicode.IsControl) {
			t.Fatalf("got %q", got)
		}
	})
}

func TestProbe(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/ok" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	for target, want := range map[string]bool{
		server.URL + "/ok": true, server.URL + "/bad": false,
		"unix:" + socket: true, "unix://" + socket: true, "unix:" + socket + "x": false,
		"file:" + socket: true, "file:" + socket + "x": false,
	} {
		if got := probe(t.Context(), probeClient(), target); got != want {
			t.Errorf("probe(%s) = %t", target, got)
		}
	}
}

func TestASmallMachineProtectsLess(t *testing.T) {
	for memory, want := range map[int]int{460: 184, 4000: 696} {
		root := t.TempDir()
		err := os.Mkdir(filepath.Join(root, "system"), 0o755)
		for _, file := range []string{"cgroup.controllers", "cgroup.subtree_control", "system/cgroup.controllers", "system/cgroup.subtree_control", "system/memory.min"} {
			err = errors.Join(err, os.WriteFile(filepath.Join(root, file), nil, 0o644))
		}
		if err := errors.Join(err, confinement{root: root, memoryMiB: memory}.delegate()); err != nil {
			t.Fatal(err)
		}
		if got, _ := os.ReadFile(filepath.Join(root, "system/memory.min")); string(got) != strconv.Itoa(want<<20) {
			t.Errorf("of %d MiB, %s bytes are protected; want %d MiB", memory, got, want)
		}
	}
}

func TestConfine(t *testing.T) {
	for name, c := range map[string]struct {
		files []string
		want  map[string]string
	}{
		"v2": {
			[]string{"cgroup.controllers", "system/etcd/memory.min", "system/etcd/memory.low"},
			map[string]string{"system/etcd/cgroup.procs": "42", "system/etcd/memory.min": "100663296"},
		},
		"v2 without memory": {[]string{"cgroup.controllers"}, map[string]string{"system/etcd/cgroup.procs": "42", "system/etcd/memory.min": ""}},
		"hybrid": {
			[]string{"memory/cgroup.procs", "unified/cgroup.procs", "cpuset/cgroup.procs", "cpuset/cpuset.cpus"},
			map[string]string{"memory/system/etcd/cgroup.procs": "42", "unified/system/etcd/cgroup.procs": "42", "cpuset/system/etcd/cgroup.procs": ""},
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			for _, file := range c.files {
				path := filepath.Join(root, file)
				if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644)); err != nil {
					t.Fatal(err)
				}
			}
			if err := (confinement{root: root}).confine("etcd", 42); err != nil {
				t.Fatal(err)
			}
			for file, want := range c.want {
				if got, _ := os.ReadFile(filepath.Join(root, file)); string(got) != want {
					t.Errorf("%s = %q, want %q", file, got, want)
				}
			}
		})
	}
}
