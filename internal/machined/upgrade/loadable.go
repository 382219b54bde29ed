package upgrade

import (
	"errors"
	"fmt"
	"io"

	"github.com/keelson-os/keelson/internal/machined/efivars"
	"github.com/keelson-os/keelson/internal/secureboot"
)

// loadable checks a UKI as Secure Boot will. One that the firmware refuses gets no
// trial to fail: the machine would stop in the firmware.
func loadable(uki io.Reader) error {
	file, ok := uki.(io.ReaderAt)
	if !ok {
		return errors.New("its Secure Boot signature cannot be read")
	}
	if err := secureboot.Check(file, efivars.Machine.Database()); err != nil {
		return fmt.Errorf("the machine would not boot this image: %w. Enroll its builder's key, or use an image from the builder of this one", err)
	}
	return nil
}
