package provision

import "errors"

// CheckSystem reports why this operating system can have no local clusters.
func CheckSystem() error {
	return errors.New("local clusters need Linux or macOS; on Windows, run the Linux osctl in WSL 2")
}

// Lock fails, as all work on local clusters does here.
func (Dir) Lock(string) (unlock func() error, err error) { return nil, CheckSystem() }
