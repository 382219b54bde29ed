package long

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/test/harness"
)

func TestLookingInside(t *testing.T) {
	c := harness.Create(t, harness.Options{Etcd: 2})
	c.Run(t, "Listings", listingsAreTrue)
	c.Run(t, "OnATerminal", rawBytesSpareTheTerminal)
	c.Run(t, "Pcap", capturesAreReadable)
	c.Run(t, "WithoutQuorum", lookingInsideWithoutQuorum)
}

func listingsAreTrue(t *testing.T, c *harness.Cluster) {
	address := c.Machine("etcd2").Address
	for words, args := range map[string][]string{
		`(?m)^etcd2 +\d+ +\d+ +60 .* etcd +kube$`:              {"ps"},
		`(?m)^etcd2 .* ro,.* /$`:                               {"mounts"},
		`(?m)^etcd2 .*\d% .* /system/etcd$`:                    {"df"},
		`(?m)^etcd2 +[\d.]+MiB +\d+ +/system/etcd/\S+/member$`: {"du", "/system/etcd", "--depth", "2"},
		`(?m)^etcd2 +tcp +listen +\S+:2380 .* etcd$`:           {"sockets", "-l"},
		`(?m)^etcd2 +0.0.0.0/0 +[\d.]+ +eth0 `:                 {"routes"},
		`(?m)^etcd2 +etcd +ok .*servicespecs`:                  {"graph"},
		`(?m)^etcd2 +lrwxrwxrwx .* /etc/hosts -> /run/`:        {"ls", "/etc"},
		address + `\s+etcd2`:                                   {"cat", "/etc/hosts", "-n", "etcd1"},
	} {
		if err := harness.Match(words, c.Osctl(args...)); err != nil {
			t.Error(err)
		}
	}
	c.Refuses("may hold key material", "cat", "/system/state/config.json", "-n", "etcd1")
	c.Refuses("there is no /none", "ls", "/none")
}

func rawBytesSpareTheTerminal(t *testing.T, c *harness.Cluster) {
	program := []string{"cat", "/lib64/ld-linux-x86-64.so.2", "-n", "etcd1"}
	screen := c.OsctlOnTerminal(80, 24, program...)
	if code := screen.Wait(); code != 0 || !strings.Contains(screen.Received(), "ELF") || strings.ContainsAny(screen.Received(), "\x1b\a\x00") {
		t.Errorf("cat exits with %d, or does not show a program as text", code)
	}
	if !strings.Contains(c.Osctl(program...), "\x1b") {
		t.Error("a pipe does not get the program as it is")
	}
	for _, args := range [][]string{{"pcap", "-n", "etcd1"}, {"support", "--to", "-"}} {
		if screen := c.OsctlOnTerminal(120, 24, args...); screen.Wait() != 2 || !strings.Contains(screen.Text(), "cannot go to a terminal") {
			t.Errorf("%s shows:\n%s", args[0], screen.Text())
		}
	}
}

func capturesAreReadable(t *testing.T, c *harness.Cluster) {
	read := func(args ...string) string {
		return harness.Tool(t, "tcpdump", "-nqr", c.WriteFile("capture", []byte(c.Osctl(append([]string{"pcap", "-n", "etcd1"}, args...)...))))
	}
	peers := read("-i", "eth0", "--count", "10", "src", "etcd2", "and", "tcp port 2380")
	if got := strings.Count(peers, " IP "+c.Machine("etcd2").Address+"."); got != 10 || strings.Count(peers, ".2380") != 10 {
		t.Errorf("%d of the packets are from etcd2; want 10, all on port 2380:\n%s", got, peers)
	}
	// Of the machine API, only segments without data may show.
	all := read("--count", "300")
	if harness.Match(`\.9345\b.* tcp [1-9]`, all) == nil || !strings.Contains(all, ".2380") {
		t.Errorf("the capture has itself in it, or lacks etcd:\n%s", all)
	}
}

func lookingInsideWithoutQuorum(t *testing.T, c *harness.Cluster) {
	c.Cut("etcd2")
	c.WaitWaiting("etcd1", ".")
	c.Must(harness.Match(`(?m)^etcd1 +\S+ +BLOCKED .* waiting for `, c.Osctl("graph", "--blocked", "-n", "etcd1")))
	harness.Tool(t, "dot", "-Tsvg", c.WriteFile("graph.dot", []byte(c.Osctl("graph", "-n", "etcd1", "-o", "dot"))))

	archive, err := c.TryOsctl("support", "--to", "-")
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
		t.Fatalf("support ended with %v; want exit code 1", exit)
	}
	failed, _ := errors.AsType[*harness.CommandError](err)
	t.Log(failed.Stderr)
	files := unpackArchive(c, archive)
	c.Must(errors.Join(
		harness.Match(`(?m)^etcd2: no answer`, failed.Stderr),
		harness.Match(`etcd2`, string(files["doctor.txt"])),
		harness.Match(`BLOCKED`, string(files["nodes/etcd1/graph.txt"])),
		harness.Match(`leader`, string(files["nodes/etcd1/logs/etcd.log"]))))
	if strings.Contains(string(files["manifest.json"]), "leftOut") || strings.Count(string(files["manifest.json"]), `"failed"`) != 1 {
		t.Errorf("more is missing than etcd2:\n%s", files["manifest.json"])
	}
}
