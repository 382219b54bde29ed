package inspect

import (
	"cmp"
	"context"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

const (
	maxFolders = 1000
	// maxNesting bounds the memory and descriptors that a pod's endless chain of folders takes.
	maxNesting = 256
	// entriesAtOnce bounds the memory that a huge folder takes.
	entriesAtOnce = 512
	blockSize     = 512
)

// DiskUsage implements inspectv1.InspectServiceServer.
func (s *Server) DiskUsage(ctx context.Context, request *inspectv1.DiskUsageRequest) (*inspectv1.DiskUsageResponse, error) {
	if request.GetPath() == "" {
		found, err := fileSystems()
		return &inspectv1.DiskUsageResponse{FileSystems: found}, err
	}
	top, err := find(request.GetPath())
	if err != nil {
		return nil, err
	}
	defer top.close()
	if !top.info.IsDir() {
		return nil, status.Errorf(codes.InvalidArgument, "%s is not a folder; see its size with: osctl ls", top.path)
	}
	if err := s.walking.Acquire(ctx, 1); err != nil {
		return nil, status.FromContextError(err).Err()
	}
	defer s.walking.Release(1)
	w := walk{depth: int(min(request.GetDepth(), maxNesting))}
	w.measure(ctx, top.file, ".", top.path, 0)
	w.trim()
	return &inspectv1.DiskUsageResponse{Folders: w.folders}, status.FromContextError(ctx.Err()).Err()
}

// walk follows no link and enters no mount. What vanishes under it counts as nothing.
type walk struct {
	depth   int
	folders []*inspectv1.Folder
}

func (w *walk) measure(ctx context.Context, parent *os.File, name, where string, level int) (bytes, inodes uint64) {
	dir, err := openBeneath(parent, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return 0, 0
	}
	defer func() { _ = dir.Close() }()
	if stat, err := statAt(dir, "."); err == nil {
		bytes, inodes = stat.Blocks*blockSize, 1
	}
	for names, _ := dir.Readdirnames(entriesAtOnce); len(names) > 0 && ctx.Err() == nil; names, _ = dir.Readdirnames(entriesAtOnce) {
		for _, name := range names {
			switch stat, err := statAt(dir, name); {
			case err != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
			case stat.Mode&unix.S_IFMT != unix.S_IFDIR:
				// Each hard link takes its share, which needs no list of the inodes seen.
				bytes, inodes = bytes+stat.Blocks*blockSize/uint64(max(stat.Nlink, 1)), inodes+1
			case level < maxNesting:
				moreBytes, moreInodes := w.measure(ctx, dir, name, path.Join(where, name), level+1)
				bytes, inodes = bytes+moreBytes, inodes+moreInodes
			}
		}
	}
	if level <= w.depth {
		if w.folders = append(w.folders, &inspectv1.Folder{Path: text(where), Bytes: bytes, Inodes: inodes}); len(w.folders) == 2*maxFolders {
			w.trim()
		}
	}
	return bytes, inodes
}

func (w *walk) trim() {
	slices.SortFunc(w.folders, func(a, b *inspectv1.Folder) int {
		return cmp.Or(cmp.Compare(b.GetBytes(), a.GetBytes()), cmp.Compare(a.GetPath(), b.GetPath()))
	})
	w.folders = w.folders[:min(len(w.folders), maxFolders)]
}
