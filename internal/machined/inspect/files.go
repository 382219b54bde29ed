package inspect

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/internal/chunks"
	inspectv1 "github.com/keelson-os/keelson/pkg/machinery/api/keelson/inspect/v1"
)

// ListFiles implements inspectv1.InspectServiceServer.
func (s *Server) ListFiles(request *inspectv1.ListFilesRequest, stream inspectv1.InspectService_ListFilesServer) error {
	found, err := find(request.GetPath())
	if err != nil {
		return err
	}
	defer found.close()
	if !found.info.IsDir() {
		stat := unix.Statx_t{}
		if err := unix.Statx(int(found.file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS, &stat); err != nil {
			return cannot("list "+found.path, err)
		}
		return stream.Send(&inspectv1.ListFilesResponse{Files: []*inspectv1.File{describeFile(found.path, stat)}})
	}
	dir, err := openBeneath(found.file, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return cannot("list "+found.path, err)
	}
	defer func() { _ = dir.Close() }()
	for {
		names, err := dir.Readdirnames(entriesAtOnce)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return cannot("list "+found.path, errors.Unwrap(err))
		}
		if err := stream.Send(&inspectv1.ListFilesResponse{Files: describeEntries(dir, found.path, names)}); err != nil {
			return err
		}
	}
}

func describeEntries(dir *os.File, where string, names []string) (files []*inspectv1.File) {
	target := make([]byte, unix.PathMax)
	for _, name := range names {
		stat, err := statAt(dir, name)
		if err != nil {
			continue // It has gone meanwhile.
		}
		file := describeFile(path.Join(where, name), stat)
		if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
			n, _ := unix.Readlinkat(int(dir.Fd()), name, target)
			file.Target = text(string(target[:max(n, 0)]))
		}
		files = append(files, file)
	}
	return files
}

func describeFile(where string, stat unix.Statx_t) *inspectv1.File {
	return &inspectv1.File{Path: text(where), Mode: modeText(stat.Mode), User: stat.Uid, Group: stat.Gid, Bytes: stat.Size, Modified: stat.Mtime.Sec}
}

// modeText uses the letters of ls, which are not those of fs.FileMode.
func modeText(mode uint16) string {
	letters := []byte(fs.FileMode(mode).Perm().String())
	letters[0] = "?pc?d?b?-?l?s???"[mode>>12]
	for i, bit := range []uint16{unix.S_ISUID, unix.S_ISGID, unix.S_ISVTX} {
		if at := 3 * (i + 1); mode&bit != 0 && letters[at] == 'x' {
			letters[at] = "sst"[i]
		} else if mode&bit != 0 {
			letters[at] = "SST"[i]
		}
	}
	return string(letters)
}

// ReadFile implements inspectv1.InspectServiceServer.
func (s *Server) ReadFile(request *inspectv1.ReadFileRequest, stream inspectv1.InspectService_ReadFileServer) error {
	return read(request.GetPath(), chunks.Writer(func(data []byte) error {
		// gRPC may still hold a message after Send returns.
		return stream.Send(&inspectv1.ReadFileResponse{Data: slices.Clone(data)})
	}))
}

func read(name string, to io.Writer) error {
	found, err := find(name)
	if err != nil {
		return err
	}
	found.close()
	if found.info.IsDir() {
		return status.Errorf(codes.InvalidArgument, "%s is a folder; list it with: osctl ls", name)
	}
	file := openReadable(found.path)
	if file == nil {
		return status.Errorf(codes.FailedPrecondition, "%s may hold key material, so the node never hands it out; what it does is listed by: osctl cat --help", found.path)
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(to, file)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return cannot("read "+found.path, errno)
	}
	return err
}
