package artifact

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var upstreamVersion = regexp.MustCompile(`^v?(\d+)\.(\d+)\.\d+([-+][0-9A-Za-z.+-]{1,64})?$`)

// series is a version without its patch level.
type series struct{ major, minor int }

func (s series) String() string { return fmt.Sprintf("%d.%d", s.major, s.minor) }

func parseSeries(version string) (series, error) {
	if m := upstreamVersion.FindStringSubmatch(version); m != nil {
		major, majorErr := strconv.Atoi(m[1])
		minor, minorErr := strconv.Atoi(m[2])
		if majorErr == nil && minorErr == nil {
			return series{major, minor}, nil
		}
	}
	return series{}, fmt.Errorf("%.80q is not a version such as v1.2.3", version)
}

// Skew says whether a node may move from one release to another. Kubernetes and
// etcd may each stay within their minor version, or go on to the next. The
// latter cannot be undone, and oneWay then says so in a sentence.
func Skew(from, to Release) (oneWay string, err error) {
	kubernetes, kubernetesErr := step("Kubernetes", from.Kubernetes, to.Kubernetes)
	etcd, etcdErr := step("etcd", from.Etcd, to.Etcd)
	if err := errors.Join(kubernetesErr, etcdErr); err != nil {
		return "", err
	}
	moves := append(kubernetes, etcd...)
	if len(moves) == 0 {
		return "", nil
	}
	return strings.Join(moves, " and ") + ", which cannot be undone", nil
}

// step returns words for a move to the next minor version, or none.
func step(name, fromVersion, toVersion string) ([]string, error) {
	from, fromErr := parseSeries(fromVersion)
	to, toErr := parseSeries(toVersion)
	if err := errors.Join(fromErr, toErr); err != nil {
		return nil, fmt.Errorf("compare the versions of %s: %w", name, err)
	}
	next := series{from.major, from.minor + 1}
	switch {
	case to == from:
		return nil, nil
	case to == next:
		return []string{fmt.Sprintf("%s moves from %s to %s", name, from, to)}, nil
	case to.major < from.major || to.major == from.major && to.minor < from.minor:
		return nil, fmt.Errorf("%[1]s cannot go back from %[2]s to %[3]s, which may not read what %[2]s has stored; choose an image with %[1]s %[2]s or %[4]s", name, from, to, next)
	}
	return nil, fmt.Errorf("%[1]s cannot skip a minor version, from %[2]s to %[3]s; upgrade to an image with %[1]s %[4]s first", name, from, to, next)
}
