package support

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
	"time"
)

// maxName leaves room for an ending within the 255 bytes that file systems allow.
const maxName = 120

// archive is a tar.gz that holds only regular files, all below one folder. It is safe for concurrent use.
type archive struct {
	folder string
	made   time.Time

	mu    sync.Mutex
	gzip  *gzip.Writer
	tar   *tar.Writer
	taken map[string]bool
	// err is the first failure to write.
	err error
}

func newArchive(w io.Writer, folder string, made time.Time) *archive {
	zipped := gzip.NewWriter(w)
	return &archive{folder: folder, made: made, gzip: zipped, tar: tar.NewWriter(zipped), taken: map[string]bool{}}
}

// add stores a file. Each of the names becomes one element of its path, whatever it holds.
func (a *archive) add(data []byte, names ...string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	wanted := element(a.folder)
	for _, name := range names {
		wanted += "/" + element(name)
	}
	// Some file systems do not tell upper case from lower.
	name, ending := wanted, path.Ext(wanted)
	for n := 2; a.taken[strings.ToLower(name)]; n++ {
		name = fmt.Sprintf("%s~%d%s", strings.TrimSuffix(wanted, ending), n, ending)
	}
	a.taken[strings.ToLower(name)] = true
	if a.err == nil {
		a.err = a.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: name, Size: int64(len(data)), Mode: 0o644, ModTime: a.made})
	}
	if a.err == nil {
		_, a.err = a.tar.Write(data)
	}
}

func (a *archive) close() error {
	if a.err != nil {
		return a.err
	}
	return errors.Join(a.tar.Close(), a.gzip.Close())
}

// element writes all but letters, digits and a few signs as %XX. A name cannot begin with a sign,
// so it is neither "..", nor hidden, nor taken for a flag.
func element(name string) string {
	var safe strings.Builder
	for i := 0; i < len(name) && safe.Len() < maxName; i++ {
		c := name[i]
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || i > 0 && strings.IndexByte("-_.", c) >= 0 {
			safe.WriteByte(c)
		} else {
			fmt.Fprintf(&safe, "%%%02X", c)
		}
	}
	if safe.Len() == 0 {
		return "%"
	}
	return safe.String()
}
