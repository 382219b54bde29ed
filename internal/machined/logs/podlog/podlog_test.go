package podlog

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

type fataler interface{ Fatal(...any) }

func add(t fataler, path, text string) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		_, err = file.WriteString(text)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
}

func at(second int) time.Time { return time.Date(2026, 1, 2, 3, 4, second, 5, time.UTC) }

func record(second int, text string) string {
	return at(second).Format(time.RFC3339Nano) + " stdout F " + text + "\n"
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func TestQueries(t *testing.T) {
	root := t.TempDir()
	for path, text := range map[string]string{
		"ns_web_1/app/9.log":                      record(1, "old"),
		"ns_web_1/app/10.log.20260101-000000.gz":  zipped(record(2, "a"))[:12],
		"ns_web_1/app/10.log.20260101-000001.gz":  zipped(record(2, "a")),
		"ns_web_1/app/10.log.20260101-000002":     record(3, "b"),
		"ns_web_1/app/10.log.20260101-000002.gz":  zipped(record(3, "b")),
		"ns_web_1/app/10.log.20260101-000002.tmp": "half",
		"ns_web_1/app/10.log":                     "\x00\x00" + record(4, "c") + "damaged\n" + record(5, ""),
		"ns_two_2/one/0.log":                      record(1, "1"),
		"ns_two_2/other/0.log":                    record(1, "2"),
	} {
		add(t, filepath.Join(root, path), text)
	}
	web := Name{Namespace: "ns", Pod: "web"}
	for _, c := range []struct {
		Query
		want string
	}{
		{Query{Name: web}, "a,b,c,damaged,,"},
		{Query{Name: web, Tail: 4}, "b,c,damaged,,"},
		{Query{Name: web, Tail: 99}, "a,b,c,damaged,,"},
		{Query{Name: web, Previous: true}, "old,"},
		{Query{Name: web, After: at(3), Tail: 1}, "c,damaged,,"},
		{Query{Name: web, After: at(0)}, "old,a,b,c,damaged,,"},
		{Query{Name: Name{"ns", "two", "other"}}, "2,"},
		{Query{Name: Name{"ns", "two", ""}}, "the pod has several containers: one, other; add one to the name, as in ns/two/one"},
		{Query{Name: Name{"ns", "two", "../one"}}, "no such log: ns/two/../one; the pod has one, other"},
		{Query{Name: Name{"ns", "two", "one"}, Previous: true}, "no such log: ns/two/one has no earlier run, or the kubelet has removed it"},
		{Query{Name: Name{"", "web", ""}}, "no such log: no pod /web has left one; list the containers with: osctl containers"},
	} {
		got := ""
		if err := Stream(t.Context(), root, c.Query, func(l Line) error { got += string(l.Text) + ","; return nil }, func() error { return nil }); err != nil {
			got += err.Error()
		}
		if got != c.want {
			t.Errorf("%#v gives %q; want %q", c.Query, got, c.want)
		}
	}
}

func TestFollowGoesOnWithTheNextRunAndTheNextPod(t *testing.T) {
	root := t.TempDir()
	add(t, root+"/ns_web_b/app/0.log", record(1, "first"))
	steps := []func(){
		func() {
			add(t, root+"/ns_web_b/app/0.log", record(2, "last"))
			add(t, root+"/ns_web_b/app/1.log", record(3, "restarted"))
		},
		func() {
			add(t, root+"/ns_web_a/app/0.log", record(4, "replaced"))
			if err := os.RemoveAll(root + "/ns_web_b"); err != nil {
				t.Fatal(err)
			}
		},
	}
	var got []string
	err := Stream(t.Context(), root, Query{Name: Name{"ns", "web", ""}, Follow: true}, func(l Line) error {
		got = append(got, string(l.Text))
		return nil
	}, func() error {
		if len(steps) == 0 {
			return context.Canceled
		}
		steps[0]()
		steps = steps[1:]
		return nil
	})
	if want := []string{"first", "last", "restarted", "replaced"}; !errors.Is(err, context.Canceled) || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

// TestReaderMissesAndRepeatsNothing reads at any byte of a log that is written in pieces, and rotated.
func TestReaderMissesAndRepeatsNothing(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		run := Run{Path: filepath.Join(outer.TempDir(), "0.log")}
		reader := run.Open(false)
		defer reader.Close()
		got, want := map[bool]string{}, map[bool]string{}
		read := func() {
			if err := reader.Read(func(l Line) error { got[l.Stderr] += string(l.Text) + "\n"; return nil }); err != nil {
				t.Fatal(err)
			}
		}
		for i := range rapid.IntRange(1, 20).Draw(t, "records") {
			stream, tag := rapid.SampledFrom([]string{"stdout", "stderr"}).Draw(t, "stream"), rapid.SampledFrom([]string{"F", "P"}).Draw(t, "tag")
			text := strings.Repeat(rapid.StringMatching(`[a F\x1b]{0,3}`).Draw(t, "text"), rapid.SampledFrom([]int{1, 3000}).Draw(t, "times"))
			want[stream == "stderr"] += text + map[string]string{"F": "\n"}[tag]
			whole := fmt.Sprintf("%s %s %s %s\n", at(i).Format(time.RFC3339Nano), stream, tag, text)
			cut := rapid.IntRange(1, len(whole)).Draw(t, "cut")
			add(t, run.Path, whole[:cut])
			read()
			add(t, run.Path, whole[cut:])
			if rapid.Bool().Draw(t, "rotate") {
				if err := os.Rename(run.Path, fmt.Sprintf("%s.%02d", run.Path, i)); err != nil {
					t.Fatal(err)
				}
			}
		}
		read()
		for stderr, text := range want {
			if text = text[:strings.LastIndex(text, "\n")+1]; got[stderr] != text {
				t.Fatalf("got %.80q; want %.80q", got[stderr], text)
			}
		}
	})
}
