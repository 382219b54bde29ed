package nocloud

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	noCloudLabel = "cidata"
	userDataName = "user-data"

	// maxUserData is the largest config that the machine API takes.
	maxUserData = 16 << 20
	// maxFolder is the most that FAT allows, and far more than any such volume has.
	maxFolder = 2 << 20
)

// layouts says where the user-data lies, by the volume's label.
var layouts = []struct{ label, path string }{
	{noCloudLabel, userDataName},
	{"config-2", "openstack/latest/user_data"},
}

var (
	// ErrOtherContent marks a device that holds no NoCloud or config-drive volume.
	ErrOtherContent = errors.New("it is no NoCloud or config-drive volume")
	// ErrNoUserData marks a volume whose user-data is missing or empty.
	ErrNoUserData = errors.New("it has no user-data")

	errDamaged  = errors.New("its file system is damaged or cut short")
	errTooLarge = fmt.Errorf("its user-data is larger than %d MiB", maxUserData>>20)
)

// entry is a file or a folder. What start counts is the file system's affair.
type entry struct {
	name        string
	folder      bool
	start, size int64
}

type fileSystem interface {
	label() string
	root() entry
	list(folder entry) ([]entry, error)
	content(file entry) ([]byte, error)
}

// Volume is a NoCloud or config-drive volume.
type Volume struct {
	files fileSystem
	path  string
}

// Open tells a volume by its label.
func Open(device io.ReaderAt) (*Volume, error) {
	for _, open := range []func(io.ReaderAt) (fileSystem, error){openISO, openFAT} {
		files, err := open(device)
		if errors.Is(err, ErrOtherContent) || errors.Is(err, errDamaged) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, layout := range layouts {
			if sameName(files.label(), layout.label) {
				return &Volume{files: files, path: layout.path}, nil
			}
		}
	}
	return nil, ErrOtherContent
}

// UserData returns the user-data, unpacked if it was packed with gzip.
func (v *Volume) UserData() ([]byte, error) {
	at := v.files.root()
	for name := range strings.SplitSeq(v.path, "/") {
		if !at.folder {
			return nil, ErrNoUserData
		}
		entries, err := v.files.list(at)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(entries, func(e entry) bool { return sameName(e.name, name) })
		if i < 0 {
			return nil, ErrNoUserData
		}
		at = entries[i]
	}
	if at.folder || at.size == 0 {
		return nil, ErrNoUserData
	} else if at.size > maxUserData {
		return nil, errTooLarge
	}
	data, err := v.files.content(at)
	if err != nil || !bytes.HasPrefix(data, []byte{0x1f, 0x8b}) {
		return data, err
	}
	return gunzip(data)
}

func gunzip(packed []byte) (data []byte, err error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(r, maxUserData+1))
	}
	if err != nil {
		return nil, errors.New("its user-data is a damaged gzip file")
	} else if len(data) > maxUserData {
		return nil, errTooLarge
	}
	return data, nil
}

// sameName allows for plain ISO 9660, which has neither lower case nor "-".
func sameName(a, b string) bool {
	return strings.EqualFold(strings.ReplaceAll(a, "-", "_"), strings.ReplaceAll(b, "-", "_"))
}

func readAt(device io.ReaderAt, offset, size int64) ([]byte, error) {
	data := make([]byte, size)
	n, err := device.ReadAt(data, offset)
	if n == len(data) {
		return data, nil
	} else if errors.Is(err, io.EOF) {
		return nil, errDamaged
	}
	return nil, err
}

func unpadded(field []byte) string { return strings.TrimRight(string(field), " \x00") }
