package conformance

import (
	"regexp"
	"slices"
	"strings"
)

// shardSize weighs the seconds that a start of the suite costs against what an interruption loses.
const shardSize = 10

// shard is the tests of one run of the suite's program.
type shard []string

// focus selects exactly the shard's tests.
func (s shard) focus() string {
	quoted := make([]string, len(s))
	for i, test := range s {
		quoted[i] = regexp.QuoteMeta(test)
	}
	return " (" + strings.Join(quoted, "|") + ")$"
}

// divide returns the shards that may run side by side, and those that need the cluster to themselves.
func divide(tests []string, jobs int) (parallel, serial []shard) {
	var usual, alone []string
	for _, test := range tests {
		switch {
		case strings.Contains(test, "[Serial]"):
			alone = append(alone, test)
		case strings.Contains(test, "[Slow]"):
			// These mostly wait, so they start first.
			parallel = append(parallel, shard{test})
		default:
			usual = append(usual, test)
		}
	}
	return append(parallel, deal(usual, jobs)...), deal(alone, 1)
}

// deal spreads neighbours over the shards, as they take about as long as each other.
func deal(tests []string, jobs int) []shard {
	shards := make([]shard, max((len(tests)+shardSize-1)/shardSize, min(jobs, (len(tests)+2)/3)))
	for i, test := range slices.Sorted(slices.Values(tests)) {
		shards[i%len(shards)] = append(shards[i%len(shards)], test)
	}
	return shards
}
