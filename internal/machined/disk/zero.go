package disk

import (
	"errors"
	"io"
	"os"
)

// Medium is an open disk or partition.
type Medium interface {
	io.WriterAt
	Sync() error
}

// Zero overwrites a range of bytes, and returns once that is on the disk.
func Zero(dev Medium, start, length int64) error {
	zeros := make([]byte, mib)
	for done := int64(0); done < length; done += mib {
		if _, err := dev.WriteAt(zeros[:min(mib, length-done)], start+done); err != nil {
			return err
		}
	}
	return dev.Sync()
}

// zero overwrites the first bytes of a device.
func zero(device string, bytes uint64) error {
	file, err := os.OpenFile(device, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(Zero(file, 0, int64(bytes)), file.Close())
}
