package conformance

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/test/harness"
)

func TestEachTestIsInOneShard(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var tests []string
		for i, tag := range rapid.SliceOfN(rapid.SampledFrom([]string{"", " [Slow]", " [Serial]", " [Serial] [Slow]"}), 0, 60).Draw(t, "tags") {
			tests = append(tests, fmt.Sprintf("[sig-x] (test) %d%s", i, tag))
		}
		parallel, serial := divide(tests, rapid.IntRange(1, 12).Draw(t, "jobs"))
		if slices.ContainsFunc(slices.Concat(parallel...), func(test string) bool { return strings.Contains(test, "[Serial]") }) {
			t.Fatalf("a serial test runs beside others: %q", parallel)
		}
		runs := map[string]int{}
		for _, s := range slices.Concat(parallel, serial) {
			focus := regexp.MustCompile(s.focus())
			for _, test := range tests {
				if focus.MatchString("Kubernetes e2e suite " + test) {
					runs[test]++
				}
			}
		}
		if i := slices.IndexFunc(tests, func(test string) bool { return runs[test] != 1 }); i >= 0 {
			t.Fatalf("%q runs %d times", tests[i], runs[tests[i]])
		}
	})
}

func TestOnlyPassesOfTheSameBuildAreResumed(t *testing.T) {
	var report junit
	report.Suite.Cases = []outcome{{Name: "[It] a", Status: "passed"}, {Name: "[It] b", Status: "failed"}, {Name: "[It] c", Status: "skipped"}}
	tests, file := []string{"a", "b", "c", "d"}, filepath.Join(t.TempDir(), "junit.xml")
	first, err := openResults(file, "one")
	must(t, err)
	must(t, first.add(outcomesOf(tests, report)))
	if written, err := readJUnit(file); err != nil || written.Suite.Tests != 4 || written.Suite.Failures != 3 {
		t.Errorf("the file holds %+v, %v; want 4 tests and 3 failures", written, err)
	}
	for build, want := range map[string][]string{"one": tests[1:], "two": tests} {
		again, err := openResults(file, build)
		must(t, err)
		if got := again.open(tests); !slices.Equal(got, want) {
			t.Errorf("build %s has %q open; want %q", build, got, want)
		}
	}
}

// Another Kubernetes would be the wrong suite, and any other difference compiles much of it again.
func TestTheSuiteIsAtOurVersions(t *testing.T) {
	versions := func(file string) map[string]string {
		found := map[string]string{}
		text := string(harness.ReadFile(t, filepath.Join(harness.Checkout(t), file)))
		for _, match := range regexp.MustCompile(`(?m)^(?:\t|require |replace \S+ => )(\S+) (v\S+)`).FindAllStringSubmatch(text, -1) {
			found[match[1]] = max(found[match[1]], match[2])
		}
		return found
	}
	ours, theirs := versions("go.mod"), versions("hack/e2e/go.mod")
	if theirs["k8s.io/kubernetes"] == "" {
		t.Fatal("hack/e2e/go.mod names no Kubernetes")
	}
	for module, version := range theirs {
		if want, shared := ours[module]; shared && want != version {
			t.Errorf("hack/e2e has %s at %s; run there: go get %[1]s@%[3]s", module, version, want)
		}
	}
}
