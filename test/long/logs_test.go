package long

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/pkg/machinery/config"
	"github.com/keelson-os/keelson/test/harness"
)

func forwardTo(c *harness.Cluster, node string, receivers ...config.LogReceiver) {
	c.EditNode(node, func(n *config.Node) { n.Logging.Forward = receivers })
	c.Apply()
}

var logSink = config.LogReceiver{URL: "tcp://" + harness.LogSinkAddress, Format: config.LogJSON}

func TestLogsOverReboots(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{Etcd: 1})
	c.Refuses(`no boot before this one`, "logs", "etcd", "--boot", "-1")
	forwardTo(c, "etcd1", logSink)
	c.Eventually("the notice", func() error {
		return harness.Match(`do not reach tcp://.*nothing listens`, strings.Join(c.Status("etcd1").Notices, "\n"))
	})
	if !c.Status("etcd1").Ready {
		t.Error("a dead receiver keeps the node from being ready")
	}
	sink := c.StartLogSink()
	c.Eventually("the queued lines", func() error { return harness.Match(`do not reach their receiver`, sink.Received()) })

	c.Osctl("restart", "machined", "--force")
	first := c.Osctl("logs", "machined")
	c.Osctl("reboot", "--force")
	second := strings.TrimPrefix(c.Osctl("logs", "machined"), c.Osctl("logs", "machined", "--boot", "-1"))
	c.Cut("etcd1")
	c.PowerOn("etcd1")
	c.WaitReady()
	for boot, want := range map[string]string{"-2": first, "-1": second} {
		if got := c.Osctl("logs", "machined", "--boot", boot); !strings.HasPrefix(got, want) || strings.Count(got, "msg=starting ") != strings.Count(want, "msg=starting ") {
			t.Errorf("boot %s logged:\n%s\nwant it to start with:\n%s", boot, got, want)
		}
	}
	c.Refuses(`only 2 boots`, "logs", "etcd", "--boot", "-3")
	// Each machined but the first had the receiver in its settings, and logs this before it has read them.
	c.Eventually("the first line of three starts", func() error {
		return harness.Match(`(?s)("node":"etcd1","source":"services","log":"machined".{0,100}msg=starting .*){3}`, sink.Received())
	})

	forwardTo(c, "etcd1")
	c.Eventually("the node to hang up", func() error { return harness.Match(`^0$`, fmt.Sprint(sink.Connections())) })
	if notices := c.Status("etcd1").Notices; slices.ContainsFunc(notices, func(n string) bool { return strings.Contains(n, "Logs") }) {
		t.Errorf("the notices are %q", notices)
	}
}

// hostile would retitle the window, clear the screen and rewrite its line.
const hostile = `\033]0;owned\007\033[2J\302\23331mplain\rtext`

func scriptPod(name, script string) *corev1.Pod {
	pod := harness.DemoPod(name, "w1")
	pod.Spec.Containers[0].Command = []string{"sh", "-c", script}
	return pod
}

// TestLookingInsideWithoutKubernetes cuts the only control plane, and then looks at a worker.
func TestLookingInsideWithoutKubernetes(t *testing.T) {
	c := harness.Create(t, harness.Options{ControlPlanes: 1, Workers: 1})
	c.LoadDemo("-n", "w1")
	sink := c.StartLogSink()
	forwardTo(c, "w1", logSink)
	c.RunPods(
		scriptPod("hostile", `printf '`+hostile+`\n' >&2; head -c 100000 /dev/zero | tr '\0' x; echo; sleep 1000000`),
		scriptPod("counter", `trap 'echo crashing; exit 7' USR1; echo started; for i in $(seq 100000); do echo line $i; sleep 0.2; done`))
	c.Must(harness.Match(`w1: started`, c.Osctl("logs", "default/counter")))
	c.Refuses(`no pod default/nosuch`, "logs", "default/nosuch")
	d := debugger{"w1", harness.DemoImage}
	c.Run(t, "DebugPull", d.pulls)
	c.Cut("cp1")
	if _, err := c.TryKubectl("get", "--raw", "/livez", "--request-timeout", "2s"); err == nil {
		t.Fatal("the apiserver still answers")
	}
	c.Patience = 90 * time.Second

	c.Run(t, "TextIsShownAsText", func(t *testing.T, c *harness.Cluster) {
		for _, format := range []string{"text", "json"} {
			screen := c.OsctlOnTerminal(100, 30, "logs", "default/hostile", "-n", "w1", "-o", format)
			if code, got := screen.Wait(), strings.ReplaceAll(screen.Received(), "\r\n", "\n"); code != 0 || !strings.Contains(got, "plain") ||
				!strings.Contains(got, strings.Repeat("x", 100000)) || strings.ContainsAny(got, "\x1b\a\r\u009b") {
				t.Errorf("as %s, the terminal got %.300q, and exit code %d", format, got, code)
			}
		}
		c.Eventually("the pod's line at the receiver", func() error {
			return harness.Match(`"source":"containers","log":"main","namespace":"default","pod":"hostile","stream":"stderr".*owned`, sink.Received())
		})
	})
	c.Run(t, "OneNodeIsDown", func(t *testing.T, c *harness.Cluster) {
		for want, args := range map[string][]string{`w1 +default/counter/main +running +0 .*demo:local`: {"containers"}, `w1: line 1\n`: {"logs", "default/counter"}} {
			stdout, stderr, code := c.OsctlWithInput("", args...)
			if harness.Match(want, stdout) != nil || !strings.Contains(stderr, "cp1: ") || code != 1 {
				t.Errorf("osctl %s exited with %d:\n%s%s", args, code, stdout, stderr)
			}
		}
	})
	c.Run(t, "FollowOverRestarts", d.followsOverRestarts)
	c.Run(t, "DebugTerminal", d.onTerminal)
	c.Run(t, "DebugPipes", d.withPipes)
	c.Run(t, "DebugArchiveIsNotKept", func(t *testing.T, c *harness.Cluster) {
		before := c.Osctl("images", "list", "-n", "w1")
		debugger{"w1", harness.Artifact(t, "demo-image.tar")}.sh(c, "true")
		if after := c.Osctl("images", "list", "-n", "w1"); after != before {
			t.Errorf("the images were:\n%s\nand are:\n%s", before, after)
		}
	})
	c.Run(t, "DebugEndsWithContainerd", func(t *testing.T, c *harness.Cluster) {
		p := d.startSleeper(c)
		c.Start("restart", "containerd", "-n", "w1")
		p.WaitRefusal(`containerd went away`)
		debugger{"w1", harness.Artifact(t, "demo-image.tar")}.awaitTidy(c)
		c.Eventually("containerd to be back", func() error { _, err := c.TryOsctl("containers", "-n", "w1"); return err })
	})
	c.Run(t, "DebugLeavesNothing", d.leavesNothing)
}

func (d debugger) followsOverRestarts(t *testing.T, c *harness.Cluster) {
	follower := c.Start("logs", "default/counter/main", "-n", "w1", "--follow")
	c.Eventually("the log so far", func() error { return harness.Match(`line 1\n`, follower.Output()) })
	// It would wait for the node to be ready, which takes a control plane.
	c.Start("restart", "machined", "-n", "w1")
	c.Eventually("the restart", func() error { return harness.Match(`connection was lost`, follower.Output()) })
	d.sh(c, `kill -USR1 $(ps -o pid,args | awk '/^ *[0-9]+ sh -c trap .echo crashing/ { print $1; exit }')`)
	c.Eventually("the next run", func() error { return harness.Match(`crashing\nstarted\nline 1\n`, follower.Output()) })
	follower.Kill()
	previous := c.Osctl("logs", "default/counter", "-n", "w1", "--previous")
	if !strings.HasSuffix(previous, "crashing\n") || !strings.Contains(follower.Output(), "\n"+previous+"started\n") {
		t.Errorf("the first run logged:\n%s\nand was followed as:\n%s", previous, follower.Output())
	}
	var list struct {
		Containers []struct {
			Pod, State         string
			Restarts, ExitCode int
		}
	}
	c.Must(json.Unmarshal([]byte(c.Osctl("containers", "-n", "w1", "--all", "-o", "json")), &list))
	c.Must(harness.Match(`\{counter running 1 0\} \{counter exited 0 7\}`, fmt.Sprint(list)))
}

// TestLookingInsideOnHardware covers what a node in namespaces lacks: a kernel, devices, and a disk that can fill.
func TestLookingInsideOnHardware(t *testing.T) {
	t.Parallel()
	c := harness.Create(t, harness.Options{QEMU: true, Etcd: 1})
	// One file on the verified root, one on a tmpfs behind a link, and one of the kernel's.
	for file, words := range map[string]string{"/etc/os-release": "Keelson", "/etc/hosts": "etcd1", "/proc/cmdline": "console="} {
		c.Must(harness.Match(words, c.Osctl("cat", file)))
	}
	c.Refuses("may hold key material", "cat", "/dev/vda")
	c.Must(harness.Match(`(?m) erofs .* /$`, c.Osctl("mounts")))
	d := debugger{"etcd1", harness.Artifact(t, "demo-image.tar")}
	d.sh(c, `echo "a word from the first boot" > /dev/kmsg; test -b /dev/vda; fallocate -l $(( $(stat -f -c '%a * %S' /host/var) - 1000000 )) /host/var/filler`)
	stdout, stderr, code := c.OsctlWithInput("", d.args("sh", "-c", "rm /host/var/filler && echo freed")...)
	if stdout != "freed\n" || !strings.Contains(stderr, "kept in memory") || code != 0 {
		t.Fatalf("on a full disk, debug exited with %d:\n%s%s", code, stdout, stderr)
	}
	c.Osctl("restart", "machined", "--force")
	c.Osctl("reboot", "--force")
	last := c.Osctl("logs", "kernel", "--boot", "-1")
	if strings.Count(last, "Linux version") != 1 || strings.Count(last, "a word from the first boot") != 1 {
		t.Errorf("the kernel's log of the first boot is:\n%s", last)
	}
	if now := c.Osctl("logs", "kernel"); !strings.Contains(now, "Linux version") || strings.Contains(now, "a word from the first boot") {
		t.Errorf("the kernel's log of this boot is:\n%s", now)
	}
}
