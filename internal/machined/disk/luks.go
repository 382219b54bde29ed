package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// luksHeader is less than the usual 16 MiB, as there is only one key.
const luksHeader = 4 * mib

func isLUKS(partition string) (bool, error) {
	file, err := os.Open(partition)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	// The second copy of the header stands in for a damaged first.
	for at, magic := range map[int64]string{0: "LUKS\xba\xbe", 16 << 10: "SKUL\xba\xbe"} {
		found := make([]byte, len(magic))
		if _, err := file.ReadAt(found, at); err != nil || string(found) == magic {
			return err == nil, err
		}
	}
	return false, nil
}

func mapperName(v volume) string { return strings.ToLower(v.name) }

// mapped returns the kernel's own name for an open volume's device, or "".
func mapped(v volume) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat("/dev/mapper/"+mapperName(v), &stat); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return fmt.Sprintf("/dev/dm-%d", unix.Minor(stat.Rdev)), nil
}

func luksFormat(ctx context.Context, partition string) error {
	// The key is random and has 256 bits, so there is nothing for a slow hash to protect.
	return run(ctx, "cryptsetup", "luksFormat", "--batch-mode", "--type", "luks2", "--key-file", keyFile,
		"--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--offset", fmt.Sprint(luksHeader/512), partition)
}

// luksOpen also has a volume that is open take up a partition that has grown.
func luksOpen(ctx context.Context, v volume, partition string) (string, error) {
	device, err := mapped(v)
	switch {
	case err != nil:
	case device != "":
		err = run(ctx, "cryptsetup", "resize", "--key-file", keyFile, mapperName(v))
	default:
		err = run(ctx, "cryptsetup", "open", "--type", "luks2", "--key-file", keyFile, partition, mapperName(v))
	}
	if err != nil {
		return "", err
	}
	return mapped(v)
}

func luksClose(ctx context.Context, v volume) error {
	if device, err := mapped(v); device == "" {
		return err
	}
	return run(ctx, "cryptsetup", "close", mapperName(v))
}
