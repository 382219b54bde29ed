package harness

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// initOf returns the folder in the host's /proc of the init of a node in namespaces.
func (c *Cluster) initOf(node string) string {
	c.t.Helper()
	state, err := os.Stat(c.OnDisk(node, "state", ""))
	c.Must(err)
	supervisor := c.SupervisorPID()
	processes, err := filepath.Glob("/proc/[0-9]*")
	c.Must(err)
	for _, dir := range processes {
		if pid, _ := strconv.Atoi(filepath.Base(dir)); ProcessStatus(pid, "PPid") != supervisor {
			continue
		}
		if mounted, err := os.Stat(dir + "/root/system/state"); err == nil && os.SameFile(state, mounted) {
			return dir
		}
	}
	c.t.Fatalf("%s does not run in namespaces", node)
	return ""
}

// InNode returns the host's path to a file as a running node in namespaces sees it, mounts included.
func (c *Cluster) InNode(node, path string) string {
	c.t.Helper()
	return filepath.Join(c.initOf(node), "root", path)
}

// DropPort has a node in namespaces drop what other machines send to a port, as a
// firewall before it would. The protocol is unix.IPPROTO_TCP or unix.IPPROTO_UDP.
func (c *Cluster) DropPort(node string, protocol byte, port uint16) (undo func()) {
	c.t.Helper()
	netns := c.initOf(node) + "/ns/net"
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: fmt.Sprintf("drop-%d-%d", protocol, port)}
	change := func(edit func(*nftables.Conn)) {
		c.Must(inNetns(netns, func() error {
			conn := new(nftables.Conn)
			edit(conn)
			return conn.Flush()
		}))
	}
	change(func(conn *nftables.Conn) {
		chain := conn.AddChain(&nftables.Chain{
			Table: conn.AddTable(table), Name: "in", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityRaw,
		})
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
			&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte("lo" + strings.Repeat("\x00", unix.IFNAMSIZ-2))},
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
	})
	return func() { change(func(conn *nftables.Conn) { conn.DelTable(table) }) }
}

// inMounts runs f among the mounts of a node in namespaces, none of which reaches the host.
func (c *Cluster) inMounts(node string, f func() error) {
	c.t.Helper()
	ns, err := os.Open(c.initOf(node) + "/ns/mnt")
	c.Must(err)
	result := make(chan error)
	go func() {
		// The thread cannot come back, so it stays locked and ends with the goroutine.
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The first thread never ends, and /proc/self shows its mounts. Held here, it cannot be the next one's.
			defer runtime.UnlockOSThread()
			other := make(chan error)
			go func() { runtime.LockOSThread(); other <- enterMounts(ns, f) }()
			result <- <-other
			return
		}
		result <- enterMounts(ns, f)
	}()
	c.Must(errors.Join(<-result, ns.Close()))
}

func enterMounts(ns *os.File, f func() error) error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNS); err != nil {
		return err
	}
	return f()
}

// Shrink covers a folder of a node in namespaces with an empty file system in memory, until its power is cut.
func (c *Cluster) Shrink(node, dir string, mebibytes int) {
	c.t.Helper()
	c.inMounts(node, func() error { return unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm,mode=755", mebibytes)) })
}

// Fill takes all the space that is left in a folder from Shrink.
func (c *Cluster) Fill(node, dir string) (undo func()) {
	c.t.Helper()
	var stat unix.Statfs_t
	c.Must(unix.Statfs(c.InNode(node, dir), &stat))
	if stat.Type != unix.TMPFS_MAGIC || stat.Blocks*uint64(stat.Bsize) > 1<<30 {
		c.t.Fatalf("%s of %s was not shrunk, and may be the host's disk", dir, node)
	}
	filler, err := os.Create(c.InNode(node, dir+"/filler"))
	c.Must(err)
	for block := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(block)
	}
	if c.Must(filler.Close()); !errors.Is(err, unix.ENOSPC) {
		c.Must(err)
	}
	return func() { c.Must(os.Remove(filler.Name())) }
}

// Cover gives a file of a node in namespaces other content, even in its read-only root.
func (c *Cluster) Cover(node, file string, content []byte) (undo func()) {
	c.t.Helper()
	source := "/tmp/cover-" + filepath.Base(file)
	c.Must(os.WriteFile(c.InNode(node, source), content, 0o644))
	c.inMounts(node, func() error { return unix.Mount(source, file, "", unix.MS_BIND, "") })
	return func() { c.inMounts(node, func() error { return unix.Unmount(file, unix.MNT_DETACH) }) }
}
