package artifact

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// BuildTimeFile is where a root keeps a date that no right clock is before.
const BuildTimeFile = "/usr/share/keelson/build-time"

// MarshalBuildTime returns what ReadBuildTime reads.
func MarshalBuildTime(t time.Time) []byte { return []byte(t.UTC().Format(time.RFC3339) + "\n") }

// ReadBuildTime reads a BuildTimeFile. With an error, it returns a date that is before every build.
func ReadBuildTime(path string) (time.Time, error) {
	earliest := time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)
	data, err := os.ReadFile(path)
	if err != nil {
		return earliest, err
	}
	built, err := time.Parse(time.RFC3339, strings.TrimSpace(string(data)))
	if err != nil || built.Before(earliest) {
		return earliest, fmt.Errorf("%s holds no date on which it can have been built", path)
	}
	return built, nil
}
