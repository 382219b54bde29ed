package media

import (
	"fmt"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"
	"github.com/lima-vm/go-qcow2reader/image/qcow2"
)

func init() {
	qcow2.SetDecompressor(qcow2.CompressionTypeZstd, func(r io.Reader) (io.ReadCloser, error) {
		d, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	})
}

// sparseDisk is zero but for its runs, which start and end on the boundaries of clusters.
type sparseDisk struct {
	size int64
	runs []run
}

type run struct {
	start int64
	data  []byte
}

// Raw writes the qcow2 at source as a sparse file.
func Raw(source, target string, s Options) error {
	d, err := stampedDisk(source, s)
	if err != nil {
		return err
	}
	return create(target, func(f *os.File) error {
		for _, r := range d.runs {
			if _, err := f.WriteAt(r.data, r.start); err != nil {
				return err
			}
		}
		return f.Truncate(d.size)
	})
}

// QCOW2 writes a copy of the qcow2 at source, without compression.
func QCOW2(source, target string, s Options) error {
	d, err := stampedDisk(source, s)
	if err != nil {
		return err
	}
	return create(target, func(f *os.File) error { return d.writeQCOW2(f) })
}

func stampedDisk(source string, s Options) (sparseDisk, error) {
	f, err := open(source)
	if err != nil {
		return sparseDisk{}, err
	}
	defer func() { _ = f.Close() }() // It was only read.
	d, err := readQCOW2(f)
	if err != nil {
		return d, fmt.Errorf("%s is not a whole qcow2 of Keelson (%w); give --image a file such as keelson-amd64.qcow2", source, err)
	}
	for _, r := range d.runs {
		if err = s.Fill(r.data); err == nil {
			return d, nil
		}
	}
	return d, fmt.Errorf("%s cannot be stamped: %w", source, err)
}

func readQCOW2(f io.ReaderAt) (sparseDisk, error) {
	image, err := qcow2.Open(f, nil)
	if err == nil {
		err = image.Readable()
	}
	if err != nil {
		return sparseDisk{}, err
	}
	d := sparseDisk{size: image.Size()}
	if 1<<image.ClusterBits != clusterSize || d.size%clusterSize != 0 || d.size > maxDisk {
		return d, errOtherShape
	}
	for at := int64(0); at < d.size; {
		extent, err := image.Extent(at, d.size-at)
		if err != nil {
			return d, err
		}
		if !extent.Zero {
			data := make([]byte, extent.Length)
			if _, err := io.ReadFull(io.NewSectionReader(image, at, extent.Length), data); err != nil {
				return d, err
			}
			d.add(at, data)
		}
		at += extent.Length
	}
	if len(d.runs) == 0 {
		return d, errOtherShape
	}
	return d, nil
}

// add joins runs that touch, so that a file on the disk lies within one.
func (d *sparseDisk) add(start int64, data []byte) {
	if n := len(d.runs) - 1; n >= 0 && d.runs[n].start+int64(len(d.runs[n].data)) == start {
		d.runs[n].data = append(d.runs[n].data, data...)
		return
	}
	d.runs = append(d.runs, run{start, data})
}
