package media

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
)

// The format is that of docs/interop/qcow2 in QEMU's source, version 3.
const (
	clusterBits = 16
	clusterSize = 1 << clusterBits
	// perTable is how many clusters one table points to.
	perTable = clusterSize / 8
	// soleUse marks a cluster that has one reference.
	soleUse = 1 << 63

	// maxDisk lets the reference counts of a full disk, two bytes for each cluster, fit one table.
	maxDisk = 1 << 40
)

var errOtherShape = errors.New("it has other clusters, another size or no content")

// writeQCOW2 lays out the header, the first-level table and the table of counts,
// then the data with its second-level tables, and last the counts.
func (d sparseDisk) writeQCOW2(w io.WriterAt) error {
	const firstLevelAt, countTableAt = 1 * clusterSize, 2 * clusterSize
	be, end := binary.BigEndian, int64(3*clusterSize)
	var errs []error
	put := func(at int64, data []byte) {
		_, err := w.WriteAt(data, at)
		errs = append(errs, err)
	}
	take := func(bytes int64) int64 {
		end += bytes
		return end - bytes
	}
	tables := map[int64]int64{}
	for _, r := range d.runs {
		at := take(int64(len(r.data)))
		put(at, r.data)
		for offset := int64(0); offset < int64(len(r.data)); offset += clusterSize {
			cluster := (r.start + offset) / clusterSize
			if tables[cluster/perTable] == 0 {
				tables[cluster/perTable] = take(clusterSize)
				put(firstLevelAt+8*(cluster/perTable), be.AppendUint64(nil, soleUse|uint64(tables[cluster/perTable])))
			}
			put(tables[cluster/perTable]+8*(cluster%perTable), be.AppendUint64(nil, soleUse|uint64(at+offset)))
		}
	}
	// The counts cover their own clusters too.
	const countsPerCluster = clusterSize / 2
	countsAt, blocks := end, int64(0)
	for ; blocks*countsPerCluster < end/clusterSize; blocks++ {
		put(countTableAt+8*blocks, be.AppendUint64(nil, uint64(take(clusterSize))))
	}
	counts := make([]byte, blocks*clusterSize)
	for cluster := range end / clusterSize {
		be.PutUint16(counts[2*cluster:], 1)
	}
	put(countsAt, counts)

	const version, countBits, headerSize = 3, 4, 104
	header := append([]byte("QFI\xfb"), make([]byte, headerSize-4)...)
	be.PutUint32(header[4:], version)
	be.PutUint32(header[20:], clusterBits)
	be.PutUint64(header[24:], uint64(d.size))
	be.PutUint32(header[36:], uint32((d.size/clusterSize+perTable-1)/perTable))
	be.PutUint64(header[40:], firstLevelAt)
	be.PutUint64(header[48:], countTableAt)
	be.PutUint32(header[56:], 1)
	be.PutUint32(header[96:], countBits)
	be.PutUint32(header[100:], headerSize)
	put(0, header)
	return cmp.Or(errs...)
}
