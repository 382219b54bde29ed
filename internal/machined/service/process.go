package service

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// process is a child, or a process that an earlier machined started. A pidfd
// serves both: it says when the process ends, and cannot signal another.
type process struct {
	pid   int
	pidfd *os.File
	conn  syscall.RawConn
	// child is nil for an adopted process, whose exit status goes to init.
	child *os.Process
}

func openProcess(pid int) (*process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, os.NewSyscallError("pidfd_open", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	p := &process{pid: pid, pidfd: os.NewFile(uintptr(fd), "pidfd")}
	if p.conn, err = p.pidfd.SyscallConn(); err != nil {
		return nil, errors.Join(err, p.pidfd.Close())
	}
	return p, nil
}

// spawn starts argv in a session of its own. side may be nil.
func spawn(argv, env []string, user int, output, side *os.File) (*process, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer func() { _ = null.Close() }()
	attr := &syscall.SysProcAttr{Setsid: true}
	if user != 0 {
		attr.Credential = &syscall.Credential{Uid: uint32(user), Gid: uint32(user)}
	}
	child, err := os.StartProcess(argv[0], argv, &os.ProcAttr{Dir: "/", Env: env, Files: []*os.File{null, output, output, side}, Sys: attr})
	if err != nil {
		return nil, err
	}
	p, err := openProcess(child.Pid)
	if err != nil {
		killErr := child.Kill()
		_, waitErr := child.Wait()
		return nil, errors.Join(err, killErr, waitErr)
	}
	p.child = child
	return p, nil
}

// adopt returns the process that started at ticks, or nil if it is gone.
func adopt(pid int, ticks uint64) (*process, error) {
	p, err := openProcess(pid)
	// The other two mean that the number now belongs to a thread.
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// Checked after the open, so that the pidfd cannot be of a later process.
	if stat, ok := readStat(pid); !ok || stat.ticks != ticks {
		return nil, p.pidfd.Close()
	}
	return p, nil
}

// findWriter returns the session leader whose output is the FIFO, or zero. It
// finds a service whose machined died between starting it and noting its PID.
func findWriter(fifo string) (pid int, ticks uint64) {
	entries, _ := os.ReadDir("/proc") // With no list there is nothing to find.
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if target, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/1", pid)); err != nil || target != fifo {
			continue
		}
		if stat, ok := readStat(pid); ok && stat.session == pid {
			return pid, stat.ticks
		}
	}
	return 0, 0
}

// wait blocks until the process ends and says how, or fails once close is called.
func (p *process) wait() (string, error) {
	err := p.conn.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
	if err != nil {
		return "", err
	}
	if p.child != nil {
		if state, err := p.child.Wait(); err == nil {
			return state.String(), nil
		}
	}
	return "exited", nil
}

func (p *process) signal(sig unix.Signal) error {
	var err error
	closed := p.conn.Control(func(fd uintptr) { err = unix.PidfdSendSignal(int(fd), sig, nil, 0) })
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return errors.Join(err, closed)
}

// close lets go of the process, and does not end it.
func (p *process) close() { _ = p.pidfd.Close() }

type procStat struct {
	session int
	ticks   uint64
}

func readStat(pid int) (procStat, bool) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return procStat{}, false
	}
	// The command name may hold anything, so count from its end: the state is field 3.
	const session, startTime = 6 - 3, 22 - 3
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if len(fields) <= startTime {
		return procStat{}, false
	}
	sid, sidErr := strconv.Atoi(fields[session])
	ticks, ticksErr := strconv.ParseUint(fields[startTime], 10, 64)
	return procStat{session: sid, ticks: ticks}, sidErr == nil && ticksErr == nil
}
