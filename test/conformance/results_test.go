package conformance

import (
	"encoding/xml"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/keelson-os/keelson/internal/atomicfile"
)

// junit is the part of a JUnit file that the suite writes and we keep.
type junit struct {
	XMLName xml.Name `xml:"testsuites"`
	Suite   struct {
		Name string `xml:"name,attr"`
		// Build tells what the tests ran against.
		Build    string    `xml:"id,attr"`
		Tests    int       `xml:"tests,attr"`
		Failures int       `xml:"failures,attr"`
		Cases    []outcome `xml:"testcase"`
	} `xml:"testsuite"`
}

type outcome struct {
	Name    string  `xml:"name,attr"`
	Class   string  `xml:"classname,attr"`
	Status  string  `xml:"status,attr"`
	Seconds float64 `xml:"time,attr"`
	Failure string  `xml:"failure,omitempty"`
}

func (o outcome) passed() bool { return o.Status == "passed" }

func readJUnit(path string) (report junit, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = xml.Unmarshal(data, &report)
	}
	return report, err
}

// outcomesOf returns one outcome for each test. One that the report leaves out or skips has failed.
func outcomesOf(tests []string, report junit) []outcome {
	var outcomes []outcome
	for _, test := range tests {
		found := outcome{Status: "missing"}
		if i := slices.IndexFunc(report.Suite.Cases, func(o outcome) bool { return strings.TrimPrefix(o.Name, "[It] ") == test }); i >= 0 {
			found = report.Suite.Cases[i]
		}
		found.Name = test
		if !found.passed() && found.Failure == "" {
			found.Failure = "the suite reports this test as " + found.Status
		}
		outcomes = append(outcomes, found)
	}
	return outcomes
}

// results is the JUnit file of all shards, from which a later run resumes.
type results struct {
	path, build string

	mu       sync.Mutex
	outcomes map[string]outcome
}

// openResults keeps what the file holds only if it is about the same build.
func openResults(path, build string) (*results, error) {
	r := &results{path: path, build: build, outcomes: map[string]outcome{}}
	earlier, err := readJUnit(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if earlier.Suite.Build == build {
		for _, o := range earlier.Suite.Cases {
			r.outcomes[o.Name] = o
		}
	}
	return r, nil
}

// open returns those of the tests that have not passed.
func (r *results) open(tests []string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(tests), func(test string) bool { return r.outcomes[test].passed() })
}

func (r *results) add(outcomes []outcome) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, o := range outcomes {
		r.outcomes[o.Name] = o
	}
	var report junit
	suite := &report.Suite
	suite.Name, suite.Build, suite.Tests = "Kubernetes conformance", r.build, len(r.outcomes)
	for _, name := range slices.Sorted(maps.Keys(r.outcomes)) {
		suite.Cases = append(suite.Cases, r.outcomes[name])
		if !r.outcomes[name].passed() {
			suite.Failures++
		}
	}
	data, err := xml.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(r.path, append([]byte(xml.Header), data...), 0o644)
}
