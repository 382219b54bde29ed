package image

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// toolEpoch is the earliest time that FAT can hold.
const toolEpoch = "315532800"

// toolEnv is all the environment that a tool gets, so that neither the clock nor
// the user's settings reach an output.
var toolEnv = []string{"LC_ALL=C", "TZ=UTC", "SOURCE_DATE_EPOCH=" + toolEpoch, "MTOOLS_SKIP_CHECK=1"}

// command runs a tool and returns its standard output.
func command(stdin []byte, name string, args ...string) ([]byte, error) {
	program, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrNotFound) {
		// Debian keeps /usr/sbin out of a user's PATH.
		program, err = exec.LookPath(filepath.Join("/usr/sbin", name))
	}
	if err != nil {
		return nil, fmt.Errorf("%s is missing; install it with: hack/install-packages.sh build", name)
	}
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stdin, cmd.Stderr = toolEnv, bytes.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}

// commands runs tools in turn, until one fails.
func commands(lines ...[]string) error {
	for _, line := range lines {
		if _, err := command(nil, line[0], line[1:]...); err != nil {
			return err
		}
	}
	return nil
}
